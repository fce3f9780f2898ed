import re

import pytest

from gemini_quota import Kind, classify
from gemini_quota._classify import wordings
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD
from tests.classify.payloads import (
    DAY,
    MINUTE,
    MODEL,
    TOKENS_DAY,
    TOKENS_MINUTE,
    assert_matches,
    detail,
    interactions,
    interactions_limit,
    quota,
    recorded,
    rpc,
)

VERTEX_MODEL = f"projects/7/locations/global/publishers/google/models/{MODEL}"

EXAMPLES = {
    Kind.RATE_LIMIT: [
        quota({MINUTE: 15}),
        interactions_limit("15 requests per minute", code="quota_exceeded"),
        interactions("rate_limit_exceeded", "Slow down."),
        rpc(429, "Quota exceeded for aiplatform.googleapis.com/embed_requests_per_base_model."),
        rpc(429, "Too many tokens per minute: the token limit is reached."),
        rpc(429, "No.", detail("ErrorInfo", reason="RATE_LIMIT_EXCEEDED")),
    ],
    Kind.DAILY_QUOTA: [
        quota({DAY: 250}, delay=3),
        quota({TOKENS_DAY: 3_000_000}),
        interactions_limit("20 requests per day", code="rate_limit_exceeded"),
        interactions("quota_exceeded", "None left."),
        rpc(429, f"Out of {DAY}"),
        rpc(429, "Your quota will reset after 3h4m5s."),
        rpc(429, "No.", detail("RetryInfo", retryDelay="7200s")),
        {"error": {"code": 429, "message": "Rate limit exceeded: free-models-per-day"}},
    ],
    Kind.ZERO_QUOTA: [
        quota({DAY: 0, MINUTE: 0}, delay=50_000),
        interactions_limit("0 requests per day", code="quota_exceeded"),
        rpc(429, "This preview does not have a free quota tier."),
        rpc(400, "This API is only accessible to billed users."),
        rpc(
            429,
            "No.",
            detail("ErrorInfo", metadata={"quota_limit": MINUTE, "quota_limit_value": "0"}),
        ),
    ],
    Kind.MODEL_UNAVAILABLE: [
        rpc(404, f"models/{MODEL} is not found for API version v1."),
        rpc(404, f"Publisher Model `{VERTEX_MODEL}` was not found or you lack access."),
        rpc(404, "This model is no longer available."),
        interactions("model_not_found", "Try another."),
    ],
    Kind.SPEND_RATE: [rpc(429, "Over the spend-based rate limit for this billing account.")],
    Kind.OVERLOADED: [
        *(rpc(status, "Not now.") for status in (499, 500, 503, 504)),
        interactions("service_unavailable", "Not now."),
        interactions("api_error", "Not now."),
        rpc(400, "Service agents are being provisioned.", name="FAILED_PRECONDITION"),
        rpc(400, "Not set up yet. Try again in a few minutes.", name="FAILED_PRECONDITION"),
        rpc(400, "The File ab1 is not in an ACTIVE state.", name="FAILED_PRECONDITION"),
        rpc(400, "Cannot fetch content from the provided URL. Status: URL_TIMEOUT"),
        rpc(409, "Try once more.", name="ABORTED"),
        "<html><head><title>502 Bad Gateway</title></head></html>",
    ],
    Kind.CAPACITY: [
        rpc(429, "Resource exhausted, please try again later."),
        rpc(429, "Exceeded the Provisioned Throughput."),
        rpc(503, "Busy.", detail("ErrorInfo", reason="MODEL_CAPACITY_EXHAUSTED")),
    ],
    Kind.NETWORK: ["httpx.ReadTimeout: timed out", rpc(503, "DNS resolution failed for the host")],
    Kind.UNKNOWN_429: [
        rpc(429, "Check your plan and billing details."),
        rpc(429, "No.", detail("RetryInfo", retryDelay="20s")),
        interactions("too_many_requests", "No."),
        "HTTP/1.1 429 Too Many Requests",
    ],
    Kind.BILLING: [
        rpc(402, "Top up."),
        rpc(429, "No prepayment credits remain."),
        rpc(429, "This billing account is over its monthly spending cap."),
        rpc(403, "No.", detail("ErrorInfo", reason="BILLING_DISABLED")),
        rpc(403, "The dunning decision is deny."),
        rpc(
            400, "Not available in your country. Please enable billing.", name="FAILED_PRECONDITION"
        ),
        interactions("payment_required", "Top up."),
    ],
    Kind.CONTEXT_OVERFLOW: [
        rpc(400, "The input token count exceeds the maximum number of tokens allowed 8192."),
        interactions("invalid_request", "The prompt exceeds the context window."),
    ],
    Kind.AUTH: [
        rpc(400, "API key expired."),
        rpc(403, "The API is off. If you enabled it recently, wait a few minutes and retry."),
        rpc(401, "Who are you?"),
        rpc(403, f"Permission denied on {VERTEX_MODEL} (or it may not exist)."),
        interactions("authentication", "Who are you?"),
    ],
    Kind.BAD_REQUEST: [
        rpc(400, "Unknown name 'spend cap' at contents[0]: limit: 0 requests per day"),
        rpc(400, "max_output_tokens is over the token limit."),
        rpc(403, "You lack permission to access the File abc, or it is gone."),
        rpc(403, "CachedContent not found (or permission denied)"),
        rpc(404, f"Cached content 12 for model {MODEL} is not found."),
        rpc(404, "files/abc is not found."),
        rpc(400, "Invalid value at 'contents', 'Service agents are being provisioned'"),
        rpc(400, "Bad text: 'The model is overloaded. Please try again later.'"),
        rpc(400, "Cannot fetch content from the provided URL. Status: URL_ROBOTED"),
        rpc(400, "Reduce the number of images and try again.", name="FAILED_PRECONDITION"),
        rpc(409, "It exists.", name="ALREADY_EXISTS"),
        rpc(501, "Not implemented."),
        interactions("not_found", "No such interaction."),
    ],
    Kind.STORAGE_QUOTA: [
        rpc(429, "TotalCachedContentStorageTokensPerModel limit exceeded: limit=0, requested=9"),
        rpc(429, "Quota exceeded for metric: generativelanguage.googleapis.com/file_storage_bytes"),
    ],
    Kind.OTHER: [
        None,
        "",
        "Imported 429 rows in 500 ms",
        interactions("recitation", "Generation stopped."),
        {"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}},
        rpc(429, "Quota exceeded for bigquery.googleapis.com"),
        {"candidates": [{"content": {"parts": [{"text": str(quota({DAY: 5}))}]}}]},
    ],
}


@pytest.mark.parametrize(
    ("kind", "body"), [(kind, body) for kind in EXAMPLES for body in EXAMPLES[kind]]
)
def test_each_shape_gets_its_kind(kind, body):
    assert classify(body).kind is kind


@recorded()
@pytest.mark.parametrize("with_status", [True, False])
def test_recorded_errors_get_their_labels(sample, with_status):
    context = {"status": sample["http_status"], "headers": sample.get("headers")}
    diagnosis = classify(sample["body"], **(context if with_status else {}))
    assert_matches(sample, diagnosis.kind, diagnosis.retry_after)
    assert (diagnosis.dimension, diagnosis.model) == (sample["dimension"], sample["model"])


@pytest.mark.parametrize(
    ("limits", "kind", "quota_id", "dimension"),
    [
        ({MINUTE: 15, DAY: 250}, Kind.DAILY_QUOTA, DAY, "requests"),
        ({DAY: 250, MINUTE: 15}, Kind.DAILY_QUOTA, DAY, "requests"),
        ({MINUTE: 15, TOKENS_DAY: 900}, Kind.DAILY_QUOTA, TOKENS_DAY, "input_tokens"),
        ({MINUTE: 15, TOKENS_MINUTE: 900}, Kind.RATE_LIMIT, TOKENS_MINUTE, "input_tokens"),
        ({DAY: 250, MINUTE: 0}, Kind.ZERO_QUOTA, MINUTE, "requests"),
        ({"ImagesPerMinutePerModel": 4}, Kind.RATE_LIMIT, "ImagesPerMinutePerModel", "images"),
    ],
)
def test_the_deciding_violation_gives_the_limit(limits, kind, quota_id, dimension):
    diagnosis = classify(quota(limits))
    assert (diagnosis.kind, diagnosis.quota_id, diagnosis.dimension) == (kind, quota_id, dimension)
    assert diagnosis.limit == limits[quota_id]
    assert quota_id in diagnosis.evidence


def test_one_violation_without_a_value_is_not_taken_for_zero():
    body = rpc(429, "No.", detail("QuotaFailure", violations=[{"quotaId": MINUTE}]))
    assert (classify(body).kind, classify(body).limit) == (Kind.RATE_LIMIT, None)


@pytest.mark.parametrize(
    ("stated", "limit", "dimension"),
    [
        ("250,000 input tokens per minute", 250_000, "input_tokens"),
        ("10 images per minute", 10, "images"),
        ("2 requests per second", None, "requests"),
        ("100 requests per hour", None, "requests"),
    ],
)
def test_a_rate_limits_figure_is_by_the_minute_or_absent(stated, limit, dimension):
    found = classify(interactions_limit(stated))
    assert (found.kind, found.limit, found.dimension) == (Kind.RATE_LIMIT, limit, dimension)


def test_a_minute_quota_with_an_hours_delay_is_daily_and_loses_its_figure():
    assert classify(quota({MINUTE: 15}, delay=3_599)).kind is Kind.RATE_LIMIT
    diagnosis = classify(quota({MINUTE: 15}, delay=3_600))
    assert (diagnosis.kind, diagnosis.limit) == (Kind.DAILY_QUOTA, None)


def test_the_limit_on_identical_payloads_has_its_own_id():
    diagnosis = classify(rpc(429, "Too many identical request payloads per second."))
    assert (diagnosis.kind, diagnosis.quota_id) == (Kind.RATE_LIMIT, IDENTICAL_PAYLOAD)


def test_no_wording_has_a_capital_that_could_never_match():
    assert not re.search(r"(?<![\\?])[A-Z]", wordings.ALL)


def test_a_code_never_seen_falls_to_the_http_status():
    body = interactions("brand_new", "Something.")
    assert classify(body, status=503).kind is Kind.OVERLOADED
    assert classify(body, status=429).kind is Kind.UNKNOWN_429


@pytest.mark.parametrize(
    "message",
    [
        f"Publisher Model `{VERTEX_MODEL}` not found.",
        f"Model '{MODEL}' not found. Did you mean 'gemini-other'?",
        f"This model models/{MODEL} is no longer available. Use models/gemini-other.",
    ],
)
def test_the_missing_model_is_named_and_not_its_replacement(message):
    assert classify(rpc(404, message)).model == MODEL
