"""The 429 that names the quota it is about."""

import math
from enum import Enum

from gemini_quota._ledger.midnight import next_midnight, pacific
from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import RPC, ApiError, api_error
from gemini_quota.testing._request import EMBEDDING, Json, Request

_DOCS = "https://ai.google.dev/gemini-api/docs/rate-limits"
EXCEEDED = (
    "You exceeded your current quota, please check your plan and billing details. "
    f"For more information on this error, head to: {_DOCS}."
)
HELP = {
    "@type": RPC + "Help",
    "links": [{"description": "Learn more about Gemini API quotas", "url": _DOCS}],
}


class Limit(Enum):
    RPM = "requests per minute"
    TPM = "input tokens per minute"
    RPD = "requests per day"


# The metric and the quota id. On the free tier, only the id tells a day from a minute.
_FREE = {
    Limit.RPM: (
        "generate_content_free_tier_requests",
        "GenerateRequestsPerMinutePerProjectPerModel",
    ),
    Limit.TPM: (
        "generate_content_free_tier_input_token_count",
        "GenerateContentInputTokensPerModelPerMinute",
    ),
    Limit.RPD: ("generate_content_free_tier_requests", "GenerateRequestsPerDayPerProjectPerModel"),
}
_PAID = {
    Limit.RPM: ("generate_requests_per_model", "GenerateRequestsPerMinutePerProjectPerModel"),
    Limit.TPM: (
        "generate_content_paid_tier_input_token_count",
        "GenerateContentPaidTierInputTokensPerModelPerMinute",
    ),
    Limit.RPD: ("generate_requests_per_model_per_day", "GenerateRequestsPerDayPerProjectPerModel"),
}
_EMBEDDING = {
    Limit.RPM: (
        "embed_content_{tier}_requests",
        "EmbedContentRequestsPerMinutePerUserPerProjectPerModel",
    ),
    Limit.TPM: (
        "embed_content_{tier}_input_token_count",
        "EmbedContentInputTokensPerMinutePerUserPerProjectPerModel",
    ),
    Limit.RPD: (
        "embed_content_{tier}_requests",
        "EmbedContentRequestsPerDayPerUserPerProjectPerModel",
    ),
}


def quota_error(
    request: Request, limit: Limit, value: int, delay: float | None, *, paid: bool
) -> ApiError:
    """The 429 for a limit of this value. `delay` defaults to Gemini's."""
    kind, violated = Kind.DAILY_QUOTA if limit is Limit.RPD else Kind.RATE_LIMIT, [limit]
    if value == 0:
        # A tier that lacks the model has 0 for every limit, and the error lists them all.
        kind, violated = Kind.ZERO_QUOTA, [Limit.RPD, Limit.RPM, Limit.TPM]
    if request.method == "interactions":
        return _interactions_error(request, kind, limit, value, delay, paid)
    if request.vertex and kind is Kind.RATE_LIMIT:
        return _vertex_error(request, limit, delay)
    if delay is None:
        # Even a spent day, or a limit of 0, invites a retry when the minute is over.
        delay = rest_of_minute(request.time)

    entries = [_violation(request, each, value, paid) for each in violated]
    lines = [
        EXCEEDED,
        *(
            f"* Quota exceeded for metric: {entry['quotaMetric']}, "
            f"limit: {value}, model: {request.version}"
            for entry in entries
        ),
        f"Please retry in {_duration(delay)}.",
    ]
    details: list[Json] = [HELP, {"@type": RPC + "QuotaFailure", "violations": entries}]
    return api_error(request, kind, 429, "\n".join(lines), details=details, delay=delay)


def _violation(request: Request, limit: Limit, value: int, paid: bool) -> Json:
    names = _EMBEDDING if request.method in EMBEDDING else _PAID if paid else _FREE
    metric, quota_id = names[limit]
    metric = metric.format(tier="paid_tier" if paid else "free_tier")
    entry: Json = {
        "quotaMetric": f"generativelanguage.googleapis.com/{metric}",
        "quotaId": quota_id if paid else f"{quota_id}-FreeTier",
        "quotaDimensions": {"location": "global", "model": request.version},
    }
    # Protobuf leaves out a zero.
    if value:
        entry["quotaValue"] = str(value)
    return entry


def _interactions_error(
    request: Request, kind: Kind, limit: Limit, value: int, delay: float | None, paid: bool
) -> ApiError:
    if delay is None and kind is Kind.DAILY_QUOTA:
        delay = next_midnight(request.time, pacific()) - request.time
    elif delay is None and kind is Kind.RATE_LIMIT:
        delay = rest_of_minute(request.time)
    retry = "" if delay is None else f"retry in {_duration(math.ceil(delay))} or "
    message = (
        f"Rate limit exceeded for model {request.version} (limit: {value} "
        f"{limit.value} on {'Tier 1' if paid else 'Free Tier'}). "
        f"Please {retry}upgrade your tier at https://ai.dev/rate-limit."
    )
    return api_error(request, kind, 429, message, delay=delay)


def _vertex_error(request: Request, limit: Limit, delay: float | None) -> ApiError:
    unit = "requests" if limit is Limit.RPM else "input_tokens"
    if request.method in EMBEDDING:
        metric = f"embed_content_{unit}_per_minute_per_base_model"
    else:
        metric = f"generate_content_{unit}_per_minute_per_project_per_base_model"
    message = (
        f"Quota exceeded for aiplatform.googleapis.com/{metric} with base model: "
        f"{request.version}. Please submit a quota increase request."
    )
    return api_error(request, Kind.RATE_LIMIT, 429, message, delay=delay)


def rest_of_minute(now: float) -> float:
    return 60 - now % 60


def _duration(delay: float) -> str:
    """As Go prints one: 7.5s, 1m0s, 8h26m7.5s."""
    whole_minutes, seconds = divmod(delay, 60)
    hours, minutes = divmod(int(whole_minutes), 60)
    prefix = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return prefix + f"{seconds:.9f}".rstrip("0").rstrip(".") + "s"
