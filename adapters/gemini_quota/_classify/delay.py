"""How long the server asked us to wait."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

_NUMBER = r"\d{1,9}+(?:\.\d{1,12}+)?"
_UNIT = r"(?:ms|milliseconds?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
_SECONDS = {"ms": 0.001, "mil": 0.001, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
SPELLED = rf"(?:{_NUMBER} ?{_UNIT}(?![a-z]) ?){{1,4}}"
_STATED = (
    r"""(?:(?:retry|try again|resets?) (?:in|after)|(?:retry|reset)_?delay["']? ?[:=]) ?["']?"""
    rf"({SPELLED})"
)
# Protobuf's Duration. Up to 120 characters allow for a log's prefix on the next line.
_DURATION = r"""retry_?delay["']?:? ?\{[^{}]{0,120}?seconds["']?: ?["']?(\d{1,9})(?!\d)"""
_HEADER = rf"""\bretry-after["']?: ?["']?({_NUMBER})(?!\d)"""


def longest_delay(text: str, headers: Mapping[str, str] | None) -> float | None:
    # Every figure is only a minimum. RetryInfo rounds down, so "0s" can mean 0.9 s.
    return max([*_in_text(text), *_in_headers(headers)], default=None)


def seconds_in(spelled: str) -> float:
    """The length of a time such as "1m30s" or "6 h 12 min"."""
    parts = re.findall(rf"({_NUMBER}) ?(ms|mil|[dhms])", spelled.lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _in_text(text: str) -> Iterator[float]:
    yield from map(seconds_in, re.findall(_STATED, text, re.I))
    for pattern in (_DURATION, _HEADER):
        yield from map(float, re.findall(pattern, text, re.I))


def _in_headers(headers: Mapping[str, str] | None) -> Iterator[float]:
    # A malformed header is ignored, so that the body is still diagnosed.
    with suppress(AttributeError, OverflowError, TypeError, ValueError):
        values = {str(name).lower(): str(value).strip() for name, value in (headers or {}).items()}
        if re.fullmatch(_NUMBER, stated := values.get("retry-after", "")):
            yield float(stated)
        elif stated:
            now = _date(values["date"]) if "date" in values else datetime.now(UTC)
            yield max(0.0, (_date(stated) - now).total_seconds())


def _date(text: str) -> datetime:
    # This is slow to import and seldom needed, since Gemini itself sends seconds.
    from email.utils import parsedate_to_datetime

    date = parsedate_to_datetime(text[:100])
    return date.replace(tzinfo=date.tzinfo or UTC)
