"""Reads from an error what may be sent next: a smaller batch, fewer settings, or nothing."""

import re
from dataclasses import dataclass
from typing import Literal

from gemini_quota._classify import wordings
from gemini_quota._classify.exceptions import never_connected
from gemini_quota._classify.text import flatten
from gemini_quota._values.diagnosis import Diagnosis, Kind

Unit = Literal["texts", "tokens", "bytes"]
Feature = Literal["include_thoughts", "thinking", "max_output_tokens"]

_COUNT = r"\b(?P<limit>\d[\d,]{0,14}+|one|a single)"
_TEXTS = r"(?:instance|request|input|text|content)(?:\(s\)|s)?"
_BATCH_LIMITS: tuple[tuple[Unit, str], ...] = (
    ("tokens", rf"token count.{{0,60}}?(?:supports up to|tokens allowed) \(?{_COUNT}"),
    ("tokens", rf"(?:at most|up to|maximum of|limit of) {_COUNT} (?:input )?tokens"),
    ("texts", rf"batch.?size.{{0,80}}? to {_COUNT} \((?:in|(?P<exclusive>ex))clusive"),
    ("texts", rf"{_COUNT} {_TEXTS} (?:is|are) allowed"),
    ("texts", rf"(?:at most|up to|maximum of|only(?: \w+)?|supports only) {_COUNT} {_TEXTS}\b"),
    ("texts", r"too many (?:instances|inputs|texts)|batch.?size.{0,40}?(?:exceed|too large)"),
    ("bytes", rf"payload size exceeds the limit(?:: {_COUNT} bytes)?"),
)

_UNSUPPORTED = (
    r"(?:\bnot|n't) (?:\w+ly |yet )?(?:support|enabled|available)|\bunsupported\b"
    r"|\bonly (?:supports?|supported|enabled|available|works)\b|\bsupport(?:s|ed) only\b"
    r"|supported (?:range|values)|\b(?:for|by|with|[io]n) (?:this|the (?:selected|current)) model\b"
    # Gemini 3 lifts these limits on combining tools.
    r"|(?:tools?|function calling).{0,80}?(?:cannot|can not|can't) be (?:combined|used together)"
)
# A setting's range differs from model to model.
_OUT_OF_RANGE = r"\bis invalid|out of range|\bbetween\b|must be|exceeds|too (?:large|high|low)"
_DROPPABLE: tuple[tuple[Feature, str], ...] = (
    ("include_thoughts", r"include.?thoughts|thought summar|thinking.?summar"),
    ("max_output_tokens", r"max.?(?:output.?)?tokens"),
    ("thinking", r"thinking|\bbudget -?\d"),
)
_WRONG_FOR_ANY_MODEL = (
    rf"{wordings.QUOTES_REQUEST}|thought.?signature|must be (?:positive|non-negative)"
    r"|only one of|(?:budget|level)\W{1,3}and\W{1,3}thinking"
    r"|unsupported (?:mime ?type|file uri)|mimetype parameter|files directly"
    r"|function.?declaration.{0,200}?schema|\.(?:properties|parameters)\b"
)


@dataclass(frozen=True, slots=True)
class BatchLimit:
    unit: Unit
    most: int | None
    """The most that one request may hold, where the error states it."""


def batch_limit(diagnosis: Diagnosis) -> BatchLimit | None:
    """The limit that a request for embeddings broke, if fewer texts could pass.

    One text that is too long is refused in the same words, so the caller must not divide a
    batch of one.
    """
    message = _words(diagnosis)
    if diagnosis.kind not in (Kind.BAD_REQUEST, Kind.CONTEXT_OVERFLOW):
        return None
    if re.search(wordings.QUOTES_REQUEST, message):
        return None
    for unit, pattern in _BATCH_LIMITS:
        if match := re.search(pattern, message):
            return BatchLimit(unit, _most(match))
    if diagnosis.kind is Kind.CONTEXT_OVERFLOW:
        return BatchLimit("tokens", diagnosis.limit)
    return BatchLimit("bytes", None) if diagnosis.status == 413 else None


def named_setting(diagnosis: Diagnosis) -> Feature | None:
    """The setting that a 400 mentions, whatever it says of it."""
    message = _words(diagnosis) if diagnosis.kind is Kind.BAD_REQUEST else ""
    return next((name for name, pattern in _DROPPABLE if re.search(pattern, message)), None)


def unsupported_feature(diagnosis: Diagnosis) -> bool:
    """Whether the error says that this model refuses something which another may accept."""
    message = _words(diagnosis)
    out_of_range = named_setting(diagnosis) and re.search(_OUT_OF_RANGE, message)
    return may_suit_another(diagnosis) and bool(out_of_range or re.search(_UNSUPPORTED, message))


def may_suit_another(diagnosis: Diagnosis) -> bool:
    """Whether it is a 400 that does not show the request to be malformed for any model."""
    is_400 = diagnosis.kind is Kind.BAD_REQUEST and diagnosis.status not in (403, 404)
    return is_400 and not re.search(_WRONG_FOR_ANY_MODEL, _words(diagnosis))


def wants_signatures(diagnosis: Diagnosis) -> bool:
    return bool(
        re.search(
            r"missing.{0,20}signature|signature.{0,20}(?:missing|required)", _words(diagnosis)
        )
    )


def refused_unsent(error: ValueError) -> bool:
    """Whether a request could not be built because its model lacks a feature."""
    return bool(re.search(_UNSUPPORTED, flatten(error.args).lower()))


def may_have_been_accepted(diagnosis: Diagnosis, error: BaseException) -> bool:
    """Whether the server may have started the work, although the request failed.

    Only a refusal (a 4xx or a 503) or a connection that was never made proves that it did not.
    """
    if diagnosis.kind is Kind.NETWORK:
        return not never_connected(error)
    return diagnosis.kind is Kind.OVERLOADED and diagnosis.status not in (*range(400, 499), 503)


def _words(diagnosis: Diagnosis) -> str:
    # A link to the manual, or a model's name, may hold a word such as "thinking".
    words = re.sub(r"(?:https?://|models/|gemini-)\S+", "", diagnosis.message)
    return " ".join(words.lower().split())


def _most(match: re.Match[str]) -> int | None:
    stated = match.groupdict("")
    if not (figure := stated.get("limit", "").replace(",", "")):
        return None
    return max(1, int(figure) - bool(stated.get("exclusive"))) if figure.isdecimal() else 1
