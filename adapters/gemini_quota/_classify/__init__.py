"""Tells Gemini's errors apart.

An exception or response gives a `Reply`, whose body is flattened into one text. `read_facts`
takes from that text what it states, and the first of the `RULES` that fits them gives the kind.
Patterns are kept as strings, which `re` compiles on first use, so importing this costs little.
"""

from collections.abc import Mapping
from dataclasses import replace

from gemini_quota._classify.exceptions import causes, client_failure, diagnosis_on, reply_in
from gemini_quota._classify.facts import read_facts
from gemini_quota._classify.own import conclude, read_verdicts
from gemini_quota._classify.reply import Reply, read_reply
from gemini_quota._classify.rules import diagnose
from gemini_quota._classify.text import flatten
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.error import QuotaError

__all__ = ["classify"]


def classify(
    error: object, *, status: int | None = None, headers: Mapping[str, str] | None = None
) -> Diagnosis:
    """Say which problem an error from Gemini reports. It never raises.

    Args:
        error: An exception or a group of them, an HTTP response, a failed operation, or a body
            as a dict, list, str or bytes.
        status: The HTTP status, where `error` does not carry it.
        headers: The response's headers, for `Retry-After`.

    Returns:
        The diagnosis, with keys redacted. Whatever is not Gemini's error has the kind `other`.
    """
    try:
        if not isinstance(error, BaseException):
            return _judge(read_reply(error), status, headers)
        diagnosis = Diagnosis(Kind.OTHER)
        # The innermost error comes first, because wrappers reword it and sometimes mistake it.
        for link in reversed(causes(error)):
            if own := diagnosis_on(link):
                return own
            if reply := reply_in(link):
                diagnosis = _judge(reply, status, headers)
            if diagnosis.kind is Kind.OTHER:
                diagnosis = client_failure(link) or diagnosis
            if diagnosis.kind is not Kind.OTHER:
                break
        # A task queue may rebuild a `QuotaError` from its message, which then has the diagnosis.
        if isinstance(error, QuotaError) and (verdicts := read_verdicts(flatten(str(error)))):
            return conclude(verdicts, diagnosis)
        return diagnosis
    except Exception:
        # The caller is handling an error already, and a broken `__str__` must not replace it.
        return Diagnosis(Kind.OTHER)


def _judge(reply: Reply, status: int | None, headers: Mapping[str, str] | None) -> Diagnosis:
    reply = replace(reply, status=reply.status or status, headers=headers or reply.headers)
    text = " ".join(reply.text.split())
    if verdicts := read_verdicts(text):
        # Our advice names quotas and billing, so the server's error is read without it.
        before = diagnose(read_facts(replace(reply, text=text[: verdicts[0].start])))
        if before.status != 400 or "Traceback" in text:
            return conclude(verdicts, before if before.status else None)
        # Otherwise this is a 400 that quotes a prompt with one of our messages in it.
    return diagnose(read_facts(reply))
