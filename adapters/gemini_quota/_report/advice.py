"""What each kind of error means to a person, for exceptions, logs and the command line."""

from collections.abc import Iterable
from typing import NamedTuple

from gemini_quota._values import cases
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind


class _Wording(NamedTuple):
    cause: str
    """A clause, in which `{limit}` marks the place for the server's figure."""
    waiting: str
    advice: str
    fallback_helps: bool = False


class Excuse(NamedTuple):
    """Why a model cannot take a call, where that is not simply the server's error."""

    cause: str
    advice: str


TOO_LARGE = Excuse(
    "the request alone is larger than its minute limit", "Shorten the request, or raise the limit."
)
OVER_BUDGET = Excuse(
    "the request alone would cost more than your own budget",
    "Shorten the request, or raise the Budget.",
)
LACKS_CACHE = Excuse(
    "it cannot use the request's cached content, which belongs to another model",
    "Give it a cache of its own.",
)
LACKS_OUTPUT = Excuse(
    "it cannot give the kind of output asked for", "Name a fallback model that can."
)
REJECTS_REQUEST = Excuse(
    "it does not support this kind of request", "Name a fallback model that does."
)

_WAIT_LONGER = "Pass a longer max_wait, or use QuotaGuard.batch() for bulk work."
_OWN_BUDGET = "Raise the Budget, or pass wait_for_reset=True."

_WORDING = {
    Kind.RATE_LIMIT: _Wording(
        "the rate limit{limit} is reached",
        "Yes, usually within a minute.",
        _WAIT_LONGER,
        fallback_helps=True,
    ),
    Kind.DAILY_QUOTA: _Wording(
        "the daily quota{limit} is used up",
        "Only until the daily reset, even if the error offers a delay of seconds.",
        "Raise the quota, or pass wait_for_reset=True.",
        fallback_helps=True,
    ),
    Kind.ZERO_QUOTA: _Wording(
        "the project's tier has no quota for this model",
        "No, even if the error offers a delay.",
        "Enable billing for the project.",
        fallback_helps=True,
    ),
    Kind.MODEL_UNAVAILABLE: _Wording(
        "the model is retired, misspelt or closed to this project",
        "No.",
        "Check the name, or use an alias such as gemini-flash-latest.",
    ),
    Kind.SPEND_RATE: _Wording(
        "the account is spending faster than its tier allows",
        "Yes, within about ten minutes. The limit covers every model.",
        "Pass max_wait=660, use QuotaGuard.batch() for bulk work, or move to a higher tier.",
    ),
    Kind.OVERLOADED: _Wording(
        "the service is overloaded or failing",
        "Usually, with backoff. It is not your quota.",
        "Try again shortly.",
        fallback_helps=True,
    ),
    Kind.CAPACITY: _Wording(
        "Google has no capacity free for this model",
        "Usually, with backoff.",
        "Try again shortly, or in another region.",
        fallback_helps=True,
    ),
    Kind.NETWORK: _Wording(
        "the connection failed or timed out",
        "Usually, with backoff.",
        "Check the network, the proxy and the timeout.",
    ),
    Kind.UNKNOWN_429: _Wording(
        "the request was refused with a 429 that does not say which limit ran out",
        "Perhaps. If it outlasts a minute, suspect the daily quota or the spend limit.",
        "Compare your usage with the limits at https://ai.dev/rate-limit.",
        fallback_helps=True,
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


_CASES: dict[str | None, tuple[Kind, str, str]] = {
    IDENTICAL_PAYLOAD: (Kind.RATE_LIMIT, "the same request was repeated too quickly", _WAIT_LONGER),
    cases.DEADLINE: (Kind.NETWORK, "it has not answered in time", "Pass a longer deadline."),
    cases.NOT_READY: (
        Kind.OVERLOADED,
        "something that the request needs is not ready",
        "Check its files and URLs, or try again shortly.",
    ),
    cases.BACKGROUND: (
        Kind.RATE_LIMIT,
        "background work is spread out, and leaves room for normal calls",
        _WAIT_LONGER,
    ),
    cases.DECLARED_MINUTE: (
        Kind.RATE_LIMIT,
        "your own rate limit{limit}, with its margin, is reached",
        f"Raise the Limits or their margin. {_WAIT_LONGER}",
    ),
    cases.DECLARED_DAY: (
        Kind.DAILY_QUOTA,
        "your own daily limit{limit}, with its margin, is used up",
        "Google has not refused it. Raise rpd or the margin, or pass wait_for_reset=True.",
    ),
    cases.LEARNED_SPEND: (
        Kind.SPEND_RATE,
        "the last ten minutes have cost as much as the spend limit allows",
        _WORDING[Kind.SPEND_RATE].advice,
    ),
    cases.BUDGET_TEN_MINUTES: (
        Kind.SPEND_RATE,
        "your own budget for ten minutes is used up",
        "Raise the Budget, or pass max_wait=660.",
    ),
    cases.BUDGET_DAY: (Kind.DAILY_QUOTA, "your own budget for the day is used up", _OWN_BUDGET),
    cases.BUDGET_MONTH: (Kind.DAILY_QUOTA, "your own budget for the month is used up", _OWN_BUDGET),
}
CASES = [Diagnosis(kind, quota_id=case) for case, (kind, _, _) in _CASES.items()]


def cause(diagnosis: Diagnosis) -> str:
    """What happened, as a clause. It leaves out the server's message, which may echo a prompt."""
    return _wording(diagnosis).cause.format(limit=_figure(diagnosis))


def waiting(kind: Kind) -> str:
    """The answer to "does waiting help?"."""
    return _WORDING[kind].waiting


def advice(diagnosis: Diagnosis, *, may_fall_back: bool = True) -> str:
    """What to do, in sentences."""
    wording = _wording(diagnosis)
    if may_fall_back and wording.fallback_helps:
        return f"Add a fallback model. Or {wording.advice[0].lower()}{wording.advice[1:]}"
    return wording.advice


def excuse_from(diagnosis: Diagnosis) -> Excuse:
    return Excuse(cause(diagnosis), advice(diagnosis))


def tool_advice(tools: Iterable[str]) -> str:
    return (
        f"The request uses {' and '.join(sorted(tools))}, which has a quota of its own, and none "
        "on some tiers. Leave the tool out, or enable billing."
    )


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


def _wording(diagnosis: Diagnosis) -> _Wording:
    wording = _WORDING[diagnosis.kind]
    if case := _CASES.get(cases.case_of(diagnosis)):
        return _Wording(case[1], wording.waiting, case[2])
    return wording


def _figure(diagnosis: Diagnosis) -> str:
    if not diagnosis.limit:
        return ""
    unit = f" {diagnosis.dimension.replace('_', ' ')}" if diagnosis.dimension else ""
    if diagnosis.limit == 1:
        unit = unit.removesuffix("s")
    window = " a minute" if diagnosis.kind is Kind.RATE_LIMIT else ""
    return f" ({diagnosis.limit:,}{unit}{window})"
