"""Find Gemini's last error among the other lines of a log or traceback."""

import re
from collections.abc import Iterator
from dataclasses import replace
from os.path import commonprefix

from gemini_quota._classify import classify, wordings
from gemini_quota._classify.codes import ANY_NAME, status_named
from gemini_quota._classify.facts import ENVELOPE, Facts, read_facts
from gemini_quota._classify.notations import straighten_quotes
from gemini_quota._classify.own import Verdict, conclude, is_listed, read_verdicts
from gemini_quota._classify.reply import read_reply
from gemini_quota._classify.rules import diagnose
from gemini_quota._classify.text import MAX_CHARS, MAX_EXCERPT, clip, without_colours
from gemini_quota._classify.vendor import is_foreign, points_to_gemini
from gemini_quota._values.diagnosis import Diagnosis, Kind

_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = "was the direct cause of"

_OPENS_ERROR = re.compile(ENVELOPE)
_OPENS_RECORD = re.compile(r".{0,40}?(?:\d\d:\d\d|\b(?:DEBUG|INFO|WARN|WARNING|ERROR|CRITICAL)\b)")
# The line that Python draws between the members of an exception group.
_DIVIDER = re.compile(r"\+-{8,}+(?: [\d.]{1,9} -++)?\s*+$")
_ADVICE = re.compile(r"(?:[^:{]|://|:\d\d UTC)++")
_CONTINUES_MESSAGE = re.compile(
    r"(?<!\. )(?<!\\n)(?:\* Quota exceeded|Please retry in)|(?<!_model )with base model"
)
# Reading an entry in full is slow, so it must first show one of these.
_TELLING = re.compile(
    # Trying every wording at the start of each word only is several times quicker.
    rf"(?<![a-z])(?=\S)(?:{wordings.ALL}|{ANY_NAME}|quota|limit(?::| exceeded)"
    r"|code\W{1,4}\d\d?\b|(?:generate|embed|predict)\w{0,80}per"
    r"|error\W{0,3}: ?\{|10[01]\d(?: \(|>| none|\W{1,4}reason))"
)
# The address of a request. Several clients also link to Mozilla's page on HTTP statuses.
_ADDRESS = re.compile(r"https?://(?!developer\.mozilla)\S+|\b(?:GET|POST|PUT|DELETE) /\S*")
_STATUS = re.compile(r"[45]\d\d\b")
_VARIABLE_WORD = re.compile(r"\b(?![45]\d\d\b)(?=[a-z]{0,8}+\d)\w++")


def last_error(log: str) -> Diagnosis | None:
    """Return the last error with a body or a known wording, or else Gemini's last bare status."""
    log = straighten_quotes(without_colours(log))
    entries = list(_entries(log))
    is_paste = _is_paste(log, entries)
    bare = unsigned = None
    for index, text in _worth_reading(entries, is_paste):
        reply = read_reply(text)
        if verdicts := read_verdicts(" ".join(reply.text.split())):
            return _own_error(text, verdicts, entries[: index + 1])
        facts = read_facts(reply)
        diagnosis = diagnose(facts)
        if diagnosis.kind is Kind.OTHER:
            continue
        if described := _described(facts, diagnosis):
            return described
        # A bare 404 is most often a wrong address, of which there is nothing to explain.
        pasted_status = is_paste and diagnosis.status not in (None, 404)
        named = (facts.code or "").isupper()
        if pasted_status or (named and index == len(entries) - 1) or points_to_gemini(reply.text):
            bare = bare or diagnosis
        # A gRPC name, a close code or a failed connection seldom says whose it is.
        elif named or facts.status is None:
            unsigned = unsigned or diagnosis
    return bare or (unsigned if unsigned and (len(entries) == 1 or points_to_gemini(log)) else None)


def _is_paste(log: str, entries: list[list[str]]) -> bool:
    """Whether the text is one error that the user takes for Gemini's, and not a program's log.

    In a log, a status may belong to any host, so it counts only if its line names Gemini.
    """
    records = sum(bool(_OPENS_RECORD.match(lines[0])) for lines in entries)
    if records > 1 or len(log) > MAX_CHARS or is_foreign(log):
        return False
    return all(map(points_to_gemini, _ADDRESS.findall(log)))


def _worth_reading(entries: list[list[str]], is_paste: bool) -> Iterator[tuple[int, str]]:
    """Yield the position and text of each entry that may hold an error, starting at the end."""
    seen = set()
    for index in reversed(range(len(entries))):
        text = clip(_rejoin(entries[index]))
        # Most of a long log is a few lines repeated with other times and ids.
        shape = _VARIABLE_WORD.sub("", text)
        if shape not in seen:
            seen.add(shape)
            flat = " ".join(text.split())
            lower = flat.lower()
            has_status = _STATUS.search(lower) and (is_paste or points_to_gemini(flat))
            if has_status or _TELLING.search(lower) or read_verdicts(flat):
                yield index, text


def _described(facts: Facts, diagnosis: Diagnosis) -> Diagnosis | None:
    """The diagnosis, if it rests on a body or on words that only Gemini's errors have."""
    if _OPENS_ERROR.match(facts.text) and status_named(facts.code or ""):
        return diagnosis
    # Outside a body, a status may be from a neighbouring line, so the words must agree with it.
    by_wording = diagnose(replace(facts, status=None, close_code=None))
    if by_wording.kind is Kind.OTHER:
        return None
    if by_wording.kind is Kind.NETWORK and not re.search(wordings.NETWORK, facts.text.lower()):
        return None
    return diagnosis if by_wording.kind is diagnosis.kind or facts.status == 429 else by_wording


def _own_error(text: str, verdicts: list[Verdict], entries: list[list[str]]) -> Diagnosis:
    """Diagnose a `QuotaError`, using the server's error if the traceback begins with one."""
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
    holds_error = holds_list = False
    for line in filter(str.strip, log.splitlines()):
        if _DIVIDER.search(line):
            # Each member stands alone, even one whose brackets never close.
            yield from filter(None, [lines])
            lines, depth, size, holds_error = [], 0, 0, False
            continue
        opens_error = bool(_OPENS_ERROR.search(line))
        # Wrapped advice names billing and quotas, and must not pass for an error of its own.
        in_list = is_listed(line) or (holds_list and _ADVICE.fullmatch(line))
        # A body that was cut short never closes its brackets.
        in_body = (depth > 0 or in_list) and size < MAX_CHARS
        if lines and (
            (opens_error and holds_error) or not (in_body or _continues(lines, line, size))
        ):
            yield lines
            lines, depth, size, holds_error = [], 0, 0, False
        lines.append(line)
        depth = max(0, depth + sum(map(line.count, "{[")) - sum(map(line.count, "]}")))
        size += len(line)
        holds_error |= opens_error
        holds_list = bool(in_list)
    if lines:
        yield lines


def _continues(lines: list[str], line: str, size: int) -> bool:
    if _CONTINUES_MESSAGE.search(line):
        return True
    if _TRACEBACK in line:
        return False
    # Protobuf prints an operation's error without brackets.
    if line.lstrip().startswith("message: ") and "code: " in lines[-1]:
        return True
    # The error that ends a stream does not name the model, but the chunk before it does.
    if '"modelVersion"' in "".join(lines[-2:]):
        return size < MAX_CHARS
    # A long line that stops in mid-sentence was probably wrapped by a terminal or a forum.
    previous = lines[-1]
    wrapped = len(previous) >= 40 and not previous.rstrip().endswith((".", "}", "]"))
    return wrapped and size < MAX_EXCERPT and not _OPENS_RECORD.match(line)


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
