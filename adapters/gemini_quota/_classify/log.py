"""Find Gemini's last error among the other lines of a log or traceback."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os.path import commonprefix

from gemini_quota._classify import classify, wordings
from gemini_quota._classify.codes import status_named
from gemini_quota._classify.facts import ENVELOPE, Facts, read_facts
from gemini_quota._classify.notations import straighten_quotes
from gemini_quota._classify.own import Verdict, conclude, has_verdict, is_listed, read_verdicts
from gemini_quota._classify.reply import read_reply
from gemini_quota._classify.rules import diagnose
from gemini_quota._classify.text import MAX_CHARS, without_colours
from gemini_quota._classify.vendor import points_to_gemini
from gemini_quota._values.diagnosis import Diagnosis, Kind

_NARROWEST_WRAP = 40
_LONGEST_PROSE = 2_000
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = "was the direct cause of"

_OPENS_ERROR = re.compile(ENVELOPE)
_OPENS_RECORD = re.compile(r".{0,40}?(?:\d\d:\d\d|\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b)")
# The rule between the members of an exception group.
_DIVIDER = re.compile(r"\+-{8,}+(?: [\d.]{1,9} -++)?\s*+$")
_CONTINUES_MESSAGE = re.compile(
    r"(?<!\. )(?<!\\n)(?:\* Quota exceeded|Please retry in)|(?<!_model )with base model"
)
_WORTH_READING = re.compile(
    rf"[45]\d\d\b|error|exception|quota|limit|exhausted|unavailable|code\W{{1,4}}\d|10[01]\d \D"
    r"|denied|invalid|precondition|unauthenticated|deadline|toomany|timeout"
    rf"|{wordings.ALL}"
)
_VARIABLE_WORD = re.compile(r"\b(?![45]\d\d\b)(?=[a-z]{0,8}+\d)\w++")


def last_error(log: str) -> Diagnosis | None:
    """The last error that describes itself, else the last bare status of a call to Gemini."""
    log = straighten_quotes(without_colours(log))
    entries = list(_entries(log))
    bare = unsigned = None
    for index, text in _worth_reading(entries):
        reply = read_reply(text)
        if verdicts := read_verdicts(" ".join(reply.text.split())):
            return _own_error(text, verdicts, entries[: index + 1])
        facts = read_facts(reply)
        diagnosis = diagnose(facts)
        if diagnosis.kind is Kind.OTHER:
            continue
        if described := _described(facts, diagnosis):
            return described
        lone_429 = len(entries) == 1 and diagnosis.status == 429
        if lone_429 or points_to_gemini(reply.text):
            bare = bare or diagnosis
        # A gRPC name, a close code or a failed connection seldom says whose it is.
        elif facts.status is None or (facts.code or "").isupper():
            unsigned = unsigned or diagnosis
    return bare or (unsigned if unsigned and (len(entries) == 1 or points_to_gemini(log)) else None)


def _worth_reading(entries: list[list[str]]) -> Iterator[tuple[int, str]]:
    """The position and text of each entry that may hold an error, from the last."""
    seen = set()
    for index in reversed(range(len(entries))):
        text = _rejoin(entries[index])
        # Most of a long log is a few lines repeated with other times and ids.
        shape = _VARIABLE_WORD.sub("", text)
        if shape not in seen:
            seen.add(shape)
            flat = " ".join(text.split())
            if _WORTH_READING.search(flat.lower()) or has_verdict(flat):
                yield index, text


def _described(facts: Facts, diagnosis: Diagnosis) -> Diagnosis | None:
    """The diagnosis, if it rests on a body or on words that only Gemini's errors have."""
    if _OPENS_ERROR.match(facts.text) and status_named(facts.code or ""):
        return diagnosis
    # Outside a body, a status may belong to a neighbouring line. A 429 only ever refines.
    by_wording = diagnose(replace(facts, status=None, close_code=None))
    if by_wording.kind is Kind.OTHER:
        return None
    if by_wording.kind is Kind.NETWORK and not re.search(wordings.NETWORK, facts.text.lower()):
        return None
    return diagnosis if by_wording.kind is diagnosis.kind or facts.status == 429 else by_wording


def _own_error(text: str, verdicts: list[Verdict], entries: list[list[str]]) -> Diagnosis:
    """A `QuotaError`, with the server's error if its traceback begins with one."""
    log = "\n".join(line for lines in entries for line in lines)
    chain = log.rpartition(_TRACEBACK)[0][-MAX_CHARS:]
    cause, chained, _ = chain.rpartition(_TRACEBACK)[2].rpartition(_CHAINED)
    if _CHAINED in text or not chained:
        return classify(text)
    return conclude(verdicts, last_error(cause))


def _entries(log: str) -> Iterator[list[str]]:
    """Group the lines of each body or message."""
    lines: list[str] = []
    depth = size = 0
    holds_error = False
    for line in filter(str.strip, log.splitlines()):
        if _DIVIDER.search(line):
            # Each member stands alone, even one whose brackets never close.
            yield from filter(None, [lines])
            lines, depth, size, holds_error = [], 0, 0, False
            continue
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
    if is_listed(line):
        return size < MAX_CHARS
    if _TRACEBACK in line:
        return False
    # Protobuf prints an operation's error without brackets.
    if line.lstrip().startswith("message: ") and "code: " in lines[-1]:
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
