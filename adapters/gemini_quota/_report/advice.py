"""What each kind of error means to a person, for exceptions, logs and the command line."""

from typing import NamedTuple

from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind


class _Wording(NamedTuple):
    cause: str
    """A clause, in which `{limit}` marks the place for the server's figure."""
    waiting: str
    advice: str


_WORDING = {
    Kind.RATE_LIMIT: _Wording(
        "the rate limit{limit} is reached",
        "Yes, usually within a minute.",
        "Send less each minute, allow a longer wait or add a fallback model.",
    ),
    Kind.DAILY_QUOTA: _Wording(
        "the daily quota{limit} is used up",
        "Only until the daily reset, even if the error offers a delay of seconds.",
        "Add a fallback model or raise the quota.",
    ),
    Kind.ZERO_QUOTA: _Wording(
        "the project's tier has no quota for this model",
        "No, even if the error offers a delay.",
        "Use another model, or enable billing for the project.",
    ),
    Kind.MODEL_UNAVAILABLE: _Wording(
        "the model is retired, misspelt or closed to this project",
        "No.",
        "Check the name, or use an alias such as gemini-flash-latest.",
    ),
    Kind.SPEND_RATE: _Wording(
        "the account is spending faster than its tier allows",
        "Yes, within about ten minutes. The limit covers every model.",
        "Allow a longer wait, send smaller requests or move to a higher tier.",
    ),
    Kind.OVERLOADED: _Wording(
        "the service is overloaded or failing",
        "Usually, with backoff. It is not your quota.",
        "Try again shortly or add a fallback model.",
    ),
    Kind.CAPACITY: _Wording(
        "Google has no capacity free for this model",
        "Usually, with backoff.",
        "Try again shortly, or add a fallback model or region.",
    ),
    Kind.NETWORK: _Wording(
        "the connection failed or timed out",
        "Usually, with backoff.",
        "Check the network, the proxy and the timeout.",
    ),
    Kind.UNKNOWN_429: _Wording(
        "the request was refused with a 429 that does not say which limit ran out",
        "Perhaps. If it outlasts a minute, suspect the daily quota or the spend limit.",
        "Compare your usage with the limits at https://ai.dev/rate-limit, or add a fallback model.",
    ),
    Kind.BILLING: _Wording(
        "billing has stopped the project",
        "No. Every model of the project is affected.",
        "Check the prepaid credit, the spend cap and the billing account in AI Studio.",
    ),
    Kind.CONTEXT_OVERFLOW: _Wording(
        "the prompt does not fit the model's context window{limit}",
        "No.",
        "Shorten the prompt or split it.",
    ),
    Kind.AUTH: _Wording(
        "access was refused",
        "No.",
        "Check the key, that its project has the API enabled, and that Google serves your region.",
    ),
    Kind.BAD_REQUEST: _Wording(
        "the server rejected the request",
        "No.",
        "Correct what the server's message names.",
    ),
    Kind.STORAGE_QUOTA: _Wording(
        "the storage quota for caches or files is full, or the tier has none",
        "Only until stored caches or files expire.",
        "Delete cached contents or files, or send the request without a cache.",
    ),
    Kind.OTHER: _Wording(
        "the error is not about Gemini's quota or availability",
        "Unknown.",
        "Read the original error.",
    ),
}


def cause(diagnosis: Diagnosis) -> str:
    """What happened, as a clause. It leaves out the server's message, which may echo a prompt."""
    if diagnosis.quota_id == IDENTICAL_PAYLOAD:
        return "the same request was repeated too quickly"
    return _WORDING[diagnosis.kind].cause.format(limit=_figure(diagnosis))


def waiting(kind: Kind) -> str:
    """The answer to "does waiting help?"."""
    return _WORDING[kind].waiting


def advice(kind: Kind) -> str:
    """What to do, as a sentence."""
    return _WORDING[kind].advice


def duration(seconds: float) -> str:
    """A length of time in at most two units, such as "6 h 12 min" or "42 s"."""
    if seconds < 10:
        return f"{round(max(0, seconds), 1):g} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        parts = (minutes, "min"), (rest, "s")
    else:
        hours, minutes = divmod(round(seconds / 60), 60)
        parts = (hours, "h"), (minutes, "min")
    return " ".join(f"{count:,} {unit}" for count, unit in parts if count)


def _figure(diagnosis: Diagnosis) -> str:
    if not diagnosis.limit:
        return ""
    unit = f" {diagnosis.dimension.replace('_', ' ')}" if diagnosis.dimension else ""
    if diagnosis.limit == 1:
        unit = unit.removesuffix("s")
    window = " a minute" if diagnosis.kind is Kind.RATE_LIMIT else ""
    return f" ({diagnosis.limit:,}{unit}{window})"
