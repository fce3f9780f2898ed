"""What each kind of error means to a person, for exceptions, logs and the command line."""

from collections.abc import Iterable
from typing import NamedTuple

from gemini_quota._values.cases import Case, case_of
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind


class _Wording(NamedTuple):
    cause: str
    """A clause, in which `{limit}` marks the place for the server's figure."""
    waiting: str
    advice: str
    fallback_helps: bool = False


class SkipReason(NamedTuple):
    """Why a model cannot take a call, where that is not simply the server's error."""

    cause: str
    advice: str


TOO_LARGE = SkipReason(
    "the request alone is larger than its minute limit", "Shorten the request, or raise the limit."
)
OVER_BUDGET = SkipReason(
    "the request alone would cost more than your own budget",
    "Raise the Budget, or shorten the request.",
)
OVER_TENANT_BUDGET = SkipReason(
    "the request alone would cost more than the tenant's budget",
    "Raise the tenant_budget, or shorten the request.",
)
LACKS_CACHE = SkipReason(
    "it cannot use the request's cached content, which belongs to another model",
    "Give it a cache of its own.",
)
LACKS_OUTPUT = SkipReason(
    "it cannot give the kind of output asked for", "Name a fallback model that can."
)
BEGUN_ELSEWHERE = SkipReason(
    "it cannot go on from what another model or project has begun", "Begin again to use it."
)
REJECTS_REQUEST = SkipReason(
    "it does not support this kind of request", "Name a fallback model that does."
)

_ALIAS_UNKNOWN = (
    "A regional Vertex AI endpoint, or API version v1, may not know the -latest names. Pass "
    'location="global", or name the models by version, as in models=["gemini-3.5-flash-lite"].'
)
_WAIT_LONGER = "Pass a longer max_wait, or use QuotaGuard.batch() for bulk work."
_OWN_BUDGET = "Raise the Budget, or pass wait_for_reset=True."
_TENANTS_BUDGET = "Other tenants are not affected. Raise the tenant_budget, or pass {}."
_RESERVED = "there is no room in {} for so many calls at once"
_FEWER = "Raise the {}, or make fewer calls at once."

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
        "Check the name against client.models.list(). On Vertex AI, check the location too.",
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
    Kind.BUDGET: _Wording(
        "a budget of your own is used up",
        "Only until the budget renews, which a job's never does. "
        "The limit is your own, not Google's.",
        "Raise the Budget.",
    ),
    Kind.DEADLINE: _Wording(
        "the call ran out of time",
        "Another try may be quicker. The time limit is your own, not Google's.",
        "Pass a longer deadline.",
    ),
    Kind.OTHER: _Wording(
        "the error is not about Gemini's quota or availability",
        "Unknown.",
        "Read the original error.",
    ),
}


# The cause and the advice for each case, which replace those of its kind.
_CASES: dict[str | None, tuple[str, str]] = {
    IDENTICAL_PAYLOAD: ("the same request was repeated too quickly", _WAIT_LONGER),
    Case.DEADLINE: ("it has not answered in time", "Pass a longer deadline."),
    Case.JOB_TIMEOUT: ("the job's timeout has run out", "Pass a longer timeout to guard.job()."),
    Case.NOT_READY: (
        "something that the request needs is not ready",
        "Check its files and URLs, or try again shortly.",
    ),
    Case.BACKGROUND: (
        "background work is spread out, and leaves room for normal calls",
        _WAIT_LONGER,
    ),
    Case.DECLARED_MINUTE: (
        "your own rate limit{limit}, with its margin, is reached",
        f"Raise the Limits or their margin. {_WAIT_LONGER}",
    ),
    Case.DECLARED_DAY: (
        "your own daily limit{limit}, with its margin, is used up",
        "Google has not refused it. Raise rpd or the margin, or pass wait_for_reset=True.",
    ),
    Case.LEARNED_SPEND: (
        "the last ten minutes have cost as much as the spend limit allows",
        _WORDING[Kind.SPEND_RATE].advice,
    ),
    Case.BUDGET_TEN_MINUTES: (
        "your own budget for ten minutes is used up",
        "Raise the Budget, or pass max_wait=660.",
    ),
    Case.BUDGET_DAY: ("your own budget for the day is used up", _OWN_BUDGET),
    Case.BUDGET_MONTH: ("your own budget for the month is used up", _OWN_BUDGET),
    Case.TENANT_TEN_MINUTES: (
        "the tenant's budget for ten minutes is used up",
        _TENANTS_BUDGET.format("max_wait=660"),
    ),
    Case.TENANT_DAY: (
        "the tenant's budget for the day is used up",
        _TENANTS_BUDGET.format("wait_for_reset=True"),
    ),
    Case.TENANT_MONTH: (
        "the tenant's budget for the month is used up",
        _TENANTS_BUDGET.format("wait_for_reset=True"),
    ),
    Case.JOB_COST: (
        "too little is left of the job's max_cost",
        "Pass a higher max_cost to guard.job().",
    ),
    Case.BUDGET_RESERVED: (_RESERVED.format("your own budget"), _FEWER.format("Budget")),
    Case.TENANT_RESERVED: (_RESERVED.format("the tenant's budget"), _FEWER.format("tenant_budget")),
    Case.JOB_RESERVED: (_RESERVED.format("the job's max_cost"), _FEWER.format("max_cost")),
    Case.KEPT_FOR_NORMAL: (
        "background work leaves the last fifth of the budget to normal calls",
        "Give its guard a budget of its own, or raise theirs.",
    ),
    Case.LEDGER_UNREACHABLE: (
        "the store cannot be reached, so the guard cannot tell how much of the budget is left",
        "Check the server or file that store= names.",
    ),
}
_REPEATED = Diagnosis(Kind.RATE_LIMIT, "requests", quota_id=IDENTICAL_PAYLOAD)
CASES = [_REPEATED, *(case.diagnosis for case in Case)]


def cause(diagnosis: Diagnosis) -> str:
    """What happened, as a clause. It leaves out the server's message, which may echo a prompt."""
    return _wording(diagnosis).cause.format(limit=_figure(diagnosis))


def waiting(kind: Kind) -> str:
    """Answer the question "Does waiting help?"."""
    return _WORDING[kind].waiting


def advice(diagnosis: Diagnosis, *, may_fall_back: bool = True) -> str:
    wording = _wording(diagnosis)
    if may_fall_back and wording.fallback_helps:
        return f"Add a fallback model. Or {wording.advice[0].lower()}{wording.advice[1:]}"
    return wording.advice


def skip_reason_from(diagnosis: Diagnosis) -> SkipReason:
    return SkipReason(cause(diagnosis), advice(diagnosis))


def too_large(cause: Diagnosis) -> SkipReason:
    """Why to skip a model, if the request can never fit the limit which `cause` names."""
    if cause.kind is not Kind.BUDGET:
        return TOO_LARGE
    if cause.quota_id in (Case.TENANT_TEN_MINUTES, Case.TENANT_DAY, Case.TENANT_MONTH):
        return OVER_TENANT_BUDGET
    if cause.quota_id in (Case.JOB_COST, Case.KEPT_FOR_NORMAL):
        return skip_reason_from(cause)
    return OVER_BUDGET


def tool_advice(tools: Iterable[str]) -> str:
    return (
        f"The request uses {' and '.join(sorted(tools))}, which has a quota of its own, and none "
        "on some tiers. Leave the tool out, or enable billing."
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    """Show small amounts with more digits, since one call often costs less than a cent."""
    if 0 < amount < 0.0001:
        return "<$0.0001"
    return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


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
    if case := _CASES.get(case_of(diagnosis)):
        return wording._replace(cause=case[0], advice=case[1])
    if diagnosis.kind is Kind.MODEL_UNAVAILABLE and "-latest" in (diagnosis.model or ""):
        return wording._replace(advice=_ALIAS_UNKNOWN)
    return wording


def _figure(diagnosis: Diagnosis) -> str:
    if not diagnosis.limit:
        return ""
    unit = f" {diagnosis.dimension.replace('_', ' ')}" if diagnosis.dimension else ""
    if diagnosis.limit == 1:
        unit = unit.removesuffix("s")
    window = " a minute" if diagnosis.kind is Kind.RATE_LIMIT else ""
    return f" ({diagnosis.limit:,}{unit}{window})"
