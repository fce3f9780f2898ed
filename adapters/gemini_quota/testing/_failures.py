"""A typical error of each kind."""

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import ApiError, api_error
from gemini_quota.testing._request import Request
from gemini_quota.testing._tokens import CONTEXT_WINDOW
from gemini_quota.testing._violations import Limit, quota_error

# A guard learns the limit that an error states. These are too high to slow a test's later calls.
_LIMITS = {
    Kind.RATE_LIMIT: (Limit.RPM, 1_000),
    Kind.DAILY_QUOTA: (Limit.RPD, 10_000),
    Kind.ZERO_QUOTA: (Limit.RPD, 0),
}

_WORDINGS = {
    Kind.MODEL_UNAVAILABLE: (
        404,
        "models/{model} is not found for API version v1beta, "
        "or is not supported for generateContent.",
    ),
    Kind.SPEND_RATE: (
        429,
        "You exceeded your spend-based rate limit. Your spending rate has exceeded the allowed "
        "limit for your account's billing history and tier.",
    ),
    Kind.OVERLOADED: (503, "The model is overloaded. Please try again later."),
    Kind.CAPACITY: (
        429,
        "Resource exhausted. Please try again later. Please refer to "
        "https://cloud.google.com/vertex-ai/generative-ai/docs/error-code-429 for more details.",
    ),
    Kind.UNKNOWN_429: (429, "Resource has been exhausted (e.g. check quota)."),
    Kind.BILLING: (429, "Your prepayment credits are depleted."),
    Kind.CONTEXT_OVERFLOW: (
        400,
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    ),
    Kind.AUTH: (400, "API key not valid. Please pass a valid API key."),
    Kind.BAD_REQUEST: (400, "Request contains an invalid argument."),
    Kind.STORAGE_QUOTA: (
        429,
        "TotalCachedContentStorageTokensPerModelFreeTier limit exceeded for model {model}: "
        "limit={window}, requested={tokens}",
    ),
}

_INTERACTIONS_WORDINGS = _WORDINGS | {
    Kind.MODEL_UNAVAILABLE: (404, "Model '{model}' not found."),
    Kind.UNKNOWN_429: (429, "You do not have enough quota to make this request."),
}


def typical_error(
    request: Request, kind: Kind, delay: float | None = None, *, paid: bool = False
) -> ApiError:
    if kind is Kind.NETWORK:
        return ApiError(kind, None)
    if kind is Kind.OTHER:
        # Every error of Gemini's has a kind, so this one imitates a proxy's.
        return ApiError(kind, 305, "This network requires a proxy.")
    if kind in _LIMITS:
        return quota_error(request, *_LIMITS[kind], delay, paid=paid)
    wordings = _INTERACTIONS_WORDINGS if request.method == "interactions" else _WORDINGS
    status, wording = wordings[kind]
    tokens = max(request.input_tokens, CONTEXT_WINDOW + 1)
    message = wording.format(model=request.model, tokens=tokens, window=CONTEXT_WINDOW)
    return api_error(request, kind, status, message, delay=delay)
