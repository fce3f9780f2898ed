"""Writes an event as one line of JSON, and reads the lines of every release."""

from dataclasses import asdict, dataclass, replace

import msgspec

from gemini_quota._values.cases import Case
from gemini_quota._values.events import Event

FORMAT = 1
_LARGEST = 10**12  # No real figure comes near it, and SQLite can still add up many.
# Version 0.1 logged these under the kinds `network`, `spend_rate` and `daily_quota`.
_REKINDED = (Case.DEADLINE, Case.BUDGET_TEN_MINUTES, Case.BUDGET_DAY, Case.BUDGET_MONTH)


@dataclass(frozen=True, slots=True, kw_only=True)
class _Line(Event):
    format: int = FORMAT
    shrunk: dict[str, bool | dict[str, int | str | None]] | None = None
    # The first release's lines lack this field, and pandas fills such a gap with null.
    cached_tokens: int | None = 0  # type: ignore[assignment]


# It is not strict, because a file that was filtered through pandas has 15.0 for 15.
_DECODER = msgspec.json.Decoder(_Line, strict=False)


def encode(event: Event) -> bytes:
    # A label made from a file's name may hold surrogates, which UTF-8 cannot.
    label = event.label and event.label.encode(errors="backslashreplace").decode()
    return msgspec.json.encode({"format": FORMAT, **asdict(event), "label": label}) + b"\n"


def decode(line: str) -> Event:
    """Raises `ValueError`, saying what is wrong, for a line that is not an event."""
    try:
        event = _DECODER.decode(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if event.format != FORMAT:
        raise ValueError(f"it has format {event.format}, and this version reads format {FORMAT}")
    if event.time.tzinfo is None:
        raise ValueError("its time has no UTC offset")
    if not 1970 <= event.time.year < 3000:
        raise ValueError(f"its time is in the year {event.time.year}")
    tokens = event.input_tokens, event.output_tokens, event.cached_tokens or 0
    figures = event.requests, *tokens, event.wait, event.limit or 0, event.cost or 0
    if not all(0 <= figure <= _LARGEST for figure in figures):
        raise ValueError("one of its figures is negative or impossibly large")
    if event.quota_id and event.quota_id in _REKINDED:
        return replace(event, kind=Case(event.quota_id).diagnosis.kind)
    return event
