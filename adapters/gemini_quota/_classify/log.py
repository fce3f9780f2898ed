"""Find Gemini's last error among the other lines of a log or traceback."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os.path import commonprefix

from gemini_quota._classify import wordings
from gemini_quota._classify.codes import status_named
from gemini_quota._classify.facts import ENVELOPE, read_facts
from gemini_quota._classify.reply import read_reply
from gemini_quota._classify.rules import diagnose
from gemini_quota._classify.text import MAX_CHARS, without_colours
from gemini_quota._classify.vendor import points_to_gemini
from gemini_quota._values.diagnosis import Diagnosis, Kind

_NARROWEST_WRAP = 40
_LONGEST_PROSE = 2_000

_OPENS_ERROR = re.compile(ENVELOPE)
_OPENS_RECORD = re.compile(r".{0,40}?(?:\d\d:\d\d|\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b)")
_CONTINUES_MESSAGE = re.compile(
    r"(?<!\. )(?<!\\n)(?:\* Quota exceeded|Please retry in)|(?<!_model )with base model"
)
_WORTH_READING = re.compile(rf"[45]\d\d\b|error|quota|limit|exhausted|{wordings.ALL}")
_VARIABLE_WORD = re.compile(r"\b(?![45]\d\d\b)(?=[a-z]{0,8}+\d)\w++")


def last_error(log: str) -> Diagnosis | None:
    """The last error that describes itself, else the last bare status of a call to Gemini."""
    entries = list(_entries(without_colours(log)))
    bare = None
    seen = set()
    for lines in reversed(entries):
        text = _rejoin(lines)
        # Most of a long log is a few lines repeated with other times and ids.
        shape = _VARIABLE_WORD.sub("", text)
        if shape in seen:
            continue
        seen.add(shape)
        if not _WORTH_READING.search(" ".join(text.lower().split())):
            continue
        reply = read_reply(text)
        facts = read_facts(reply)
        diagnosis = diagnose(facts)
        if diagnosis.kind is Kind.OTHER:
            continue
        if _OPENS_ERROR.match(facts.text) and status_named(facts.code or ""):
            return diagnosis
        # Outside a body, a status may belong to a neighbouring line. A 429 only ever refines.
        by_wording = diagnose(replace(facts, status=None))
        if by_wording.kind is not Kind.OTHER:
            agree = by_wording.kind is diagnosis.kind or facts.status == 429
            return diagnosis if agree else by_wording
        lone_429 = len(entries) == 1 and diagnosis.status == 429
        if bare is None and (lone_429 or points_to_gemini(reply.text)):
            bare = diagnosis
    return bare


def _entries(log: str) -> Iterator[list[str]]:
    """Group the lines of each body or message."""
    lines: list[str] = []
    depth = size = 0
    holds_error = False
    for line in filter(str.strip, log.splitlines()):
        opens_error = bool(_OPENS_ERROR.search(line))
        # A body that was cut short never closes its brackets.
        in_body = depth > 0 and size < MAX_CHARS
        if lines and (
            (opens_error and holds_error) or not (in_body or _continues(lines, line, size))
        ):
            yield lines
            lines, depth, size, holds_error = [], 0, 0, False
        lines.append(line)
        depth = max(0, depth + sum(map(line.count, "{[")) - sum(map(line.count, "]}")))
        size += len(line)
        holds_error |= opens_error
    if lines:
        yield lines


def _continues(lines: list[str], line: str, size: int) -> bool:
    if _CONTINUES_MESSAGE.search(line):
        return True
    # The error that ends a stream does not name the model, but the chunk before it does.
    if '"modelVersion"' in "".join(lines[-2:]):
        return size < MAX_CHARS
    previous = lines[-1]
    wrapped = len(previous) >= _NARROWEST_WRAP and not previous.rstrip().endswith((".", "}", "]"))
    return wrapped and size < _LONGEST_PROSE and not _OPENS_RECORD.match(line)


def _rejoin(lines: list[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    # A terminal breaks lines at one width, in the middle of words.
    if len(lines) > 2 and len({len(line) for line in lines[:-1]}) == 1:
        return "".join(lines)
    # What every line starts with, give or take its digits, was put there by the logger.
    shared = commonprefix([re.sub(r"\d", "0", line[:200]) for line in lines])  # noqa: RUF071
    prefix = re.match(r"""[^*{"']*[\s:|\]]|""", shared)
    return "\n".join(line[prefix.end() if prefix else 0 :] for line in lines)
