import json
import textwrap
from dataclasses import asdict

import pytest

from gemini_quota import Kind, classify
from tests.classify.payloads import DAY, KEY, MINUTE, MODEL, detail, metric, quota, rpc

CHUNK = {"candidates": [{"content": {"parts": [{"text": "No prepayment credits: limit: 0"}]}}]}


def nested(body):
    return {"error": {"message": json.dumps(body, indent=1), "code": 500, "status": "Oops"}}


FORMS = {
    "dict": lambda body: body,
    "array": lambda body: [body],
    "inner object": lambda body: body["error"],
    "json": json.dumps,
    "compact": lambda body: json.dumps(body, separators=(",", ":")),
    "sorted": lambda body: json.dumps(body, sort_keys=True, indent=4),
    "bytes": lambda body: json.dumps(body).encode("utf-8-sig"),
    "repr": lambda body: f"429 RESOURCE_EXHAUSTED. {body!r}",
    "bytes repr": lambda body: f"gateway.RateLimitError: {json.dumps(body, indent=2).encode()!r}",
    "nested": nested,
    "nested thrice": lambda body: json.dumps(nested(nested(nested(body)))),
    "openrouter": lambda body: {
        "error": {"message": "Provider error", "code": 429, "metadata": {"raw": json.dumps(body)}}
    },
    "sse": lambda body: f"data: {json.dumps(CHUNK)}\r\n\r\ndata: {json.dumps(body)}\r\n\r\n",
    "long stream": lambda body: f"data: {json.dumps(CHUNK)}\n\n" * 2_000 + json.dumps(body),
    "cut short": lambda body: json.dumps(body).partition("RetryInfo")[0],
    "wrapped": lambda body: textwrap.fill(
        repr(body), 50, break_long_words=False, break_on_hyphens=False
    ),
    "coloured": lambda body: json.dumps(body).replace('"quotaId"', '\x1b[34m"quotaId"\x1b[0m'),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_the_notation_makes_no_difference(form):
    found = classify(form(quota({MINUTE: 15, DAY: 250}, delay=7.25)))
    assert (found.kind, found.limit, found.quota_id) == (Kind.DAILY_QUOTA, 250, DAY)
    assert (found.model, found.retry_after, found.status) == (MODEL, 7.25, 429)
    assert found.code == "RESOURCE_EXHAUSTED"
    assert found.message.startswith("Over quota") and found.message.endswith("7.25s.")


def test_protobuf_text_is_read():
    found = classify(
        f'429 Over quota. [violations {{\n quota_metric: "{metric(DAY)}"\n quota_id: "{DAY}"\n'
        f' quota_dimensions {{\n key: "model"\n value: "{MODEL}"\n }}\n quota_value: 50\n}}\n'
        ", retry_delay {\n seconds: 31\n}\n]"
    )
    assert (found.kind, found.limit, found.model) == (Kind.DAILY_QUOTA, 50, MODEL)
    assert (found.retry_after, found.message) == (31, "429 Over quota.")


def test_protobuf_metadata_is_read():
    pairs = {"quota_limit": MINUTE, "quota_limit_value": "0"}
    metadata = "".join(f'metadata {{\n key: "{k}"\n value: "{v}"\n}}\n' for k, v in pairs.items())
    assert classify(f'429 No. [reason: "RATE_LIMIT_EXCEEDED"\n{metadata}]').kind is Kind.ZERO_QUOTA


def test_the_innermost_error_outranks_a_gateways_status():
    found = classify(f"429 Upstream said: {json.dumps(rpc(400, 'Bad field.'))}", status=429)
    assert (found.kind, found.status, found.message) == (Kind.BAD_REQUEST, 400, "Bad field.")


def test_quotes_inside_a_message_are_kept():
    message = """Field "a", like 'b', isn't known."""
    assert classify(rpc(400, message)).message == message
    assert classify(repr(rpc(400, message))).message == message


@pytest.mark.parametrize(
    ("phrase", "seconds"),
    [
        ("Please retry in 812.5ms.", 0.8125),
        ("Please retry in 1m30s.", 90),
        ("Please retry in 2h3m4.5s.", 7_384.5),
        ("Try again in 2 minutes.", 120),
        ("Please retry after 20 seconds.", 20),
        ("Please retry in 5 different ways.", None),
        ("Please retry in -5s.", None),
        (f"Please retry in {'9' * 400}s.", None),
    ],
)
def test_a_delay_is_read_in_any_unit(phrase, seconds):
    assert classify(rpc(429, phrase)).retry_after == seconds


@pytest.mark.parametrize("delays", [(9, 1, 2), (1, 9, 2), (1, 2, 9)])
def test_the_largest_delay_wins(delays):
    message, info, header = delays
    body = rpc(429, f"Please retry in {message}s.", detail("RetryInfo", retryDelay=f"{info}s"))
    assert classify(body, headers={"Retry-After": str(header)}).retry_after == 9


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("Mon, 05 Jan 2026 12:00:45 GMT", 45),
        ("Mon, 05 Jan 2026 11:00:00 GMT", 0),
        *((junk, None) for junk in ("inf", "nan", "-3", "1e999", "soon", "")),
    ],
)
def test_retry_after_may_be_a_date_or_junk(value, seconds):
    headers = {"retry-after": value, "Date": "Mon, 05 Jan 2026 12:00:00 GMT"}
    found = classify(rpc(503, "Busy."), headers=headers)
    assert (found.kind, found.retry_after) == (Kind.OVERLOADED, seconds)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("{}", KEY),
        ("{}", "AQ.Zx9_" + "Zx9-" * 10),
        ("{}", "ya29.Zx9Zx9Zx9Zx9"),
        ("api_key:{}", "Zx9plain"),
        ("https://host/v1?alt=sse&key={}", "Zx9plain"),
        ("Authorization:Bearer {}", "Zx9.plain"),
        ("x-goog-api-key: {}", "Zx9plain"),
    ],
)
def test_keys_are_redacted_in_every_field(template, secret):
    leak = template.format(secret)
    for error in (
        rpc(403, f"Consumer '{leak}' has been suspended."),
        rpc(429, "No.", detail("QuotaFailure", violations=[{"quotaId": leak, "model": leak}])),
        ConnectionError(f"Cannot reach {leak}"),
    ):
        found = classify(error)
        assert found.kind is not Kind.OTHER
        assert "Zx9" not in str(asdict(found))
