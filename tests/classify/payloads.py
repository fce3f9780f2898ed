"""Error bodies in Gemini's shapes, and the recorded samples where they are at hand."""

import json
from pathlib import Path

import pytest

MODEL = "gemini-9-flash"
KEY = "AIza" + "Zx9_" * 8 + "end"
MINUTE = "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"
DAY = "GenerateRequestsPerDayPerProjectPerModel-FreeTier"
TOKENS_MINUTE = "GenerateContentInputTokensPerModelPerMinute-FreeTier"
TOKENS_DAY = "GenerateContentInputTokensPerModelPerDay-FreeTier"

_SHARED = Path(__file__).parents[3] / "shared"
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    500: "INTERNAL",
    501: "UNIMPLEMENTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def rpc(status, message, *details, name=None):
    error = {"code": status, "message": message, "status": name or _STATUS_NAMES[status]}
    return {"error": {**error, "details": list(details)} if details else error}


def detail(name, **fields):
    return {"@type": f"type.googleapis.com/google.rpc.{name}", **fields}


def metric(quota_id):
    unit = "input_token_count" if "Tokens" in quota_id else "requests"
    return f"generativelanguage.googleapis.com/generate_content_free_tier_{unit}"


def quota(limits, delay=12.5):
    """A 429 that breaks each of `limits`, a figure by quota id."""
    lines = [
        f"* Quota exceeded for metric: {metric(name)}, limit: {limit}, model: {MODEL}"
        for name, limit in limits.items()
    ]
    violations = [
        {
            "quotaMetric": metric(name),
            "quotaId": name,
            "quotaDimensions": {"location": "global", "model": MODEL},
            **({"quotaValue": str(limit)} if limit else {}),
        }
        for name, limit in limits.items()
    ]
    return rpc(
        429,
        "\n".join(["Over quota; see your billing details.", *lines, f"Please retry in {delay}s."]),
        detail("QuotaFailure", violations=violations),
        detail("RetryInfo", retryDelay=f"{int(delay)}s"),
    )


def interactions(code, message):
    return {"error": {"message": message, "code": code}}


def interactions_limit(limit, code="too_many_requests"):
    message = f"Rate limit exceeded for model {MODEL} (limit: {limit} on Free Tier)."
    return interactions(code, f"{message} Please retry in 9s.")


def recorded(keep=lambda sample: True, file="gemini-errors.jsonl"):
    """Parametrise `sample` over errors from public reports. Their labels are model-labelled."""
    if not (path := _SHARED / file).exists():
        return pytest.mark.parametrize("sample", [pytest.param(None, marks=pytest.mark.skip)])
    samples = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return pytest.mark.parametrize("sample", list(filter(keep, samples)), ids=lambda s: s["id"])


def as_text(body):
    return body if isinstance(body, str) else json.dumps(body, indent=2, ensure_ascii=False)


def assert_matches(sample, kind, retry_after):
    assert kind == sample["kind"]
    if sample["retry_after_s"] is None:
        assert retry_after is None
    else:
        # The label is RetryInfo's figure, which is rounded down.
        assert 0 <= retry_after - sample["retry_after_s"] < 1
