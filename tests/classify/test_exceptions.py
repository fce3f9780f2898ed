import json
from types import SimpleNamespace

import httpx
import pytest
import requests
from google.auth import exceptions as auth
from google.genai.errors import ClientError, FunctionInvocationError
from langchain_google_genai._common import GoogleGenerativeAIError

from gemini_quota import Diagnosis, Kind, classify
from tests.classify.payloads import DAY, MINUTE, quota, rpc

GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"


def caused(error, cause):
    error.__cause__ = cause
    return error


def stand_in(module, name, *args, **attributes):
    """An exception of a library that is not installed here."""
    error = type(name, (Exception,), {"__module__": module})(*args)
    vars(error).update(attributes)
    return error


def daily():
    return ClientError(429, quota({DAY: 20}))


def http_error(url, body, **request):
    response = httpx.Response(429, json=body, request=httpx.Request("POST", url, **request))
    return httpx.HTTPStatusError("Refused", request=response.request, response=response)


def test_causes_are_followed():
    error = caused(RuntimeError("Step failed"), ExceptionGroup("tasks", [daily()]))
    assert classify(error).kind is Kind.DAILY_QUOTA


def test_a_bug_in_the_handler_of_a_429_is_not_a_429():
    with pytest.raises(ValueError) as raised:
        try:
            raise daily()
        except ClientError as error:
            int(str(error))
    assert classify(raised.value).kind is Kind.OTHER


@pytest.mark.parametrize(
    "error",
    [
        ValueError("429 RESOURCE_EXHAUSTED from gemini"),
        FunctionInvocationError("The tool got HTTP 429 Too Many Requests"),
        GoogleGenerativeAIError("Unsupported message type"),
        http_error("https://shop.example/orders", {"error": {"message": "Slow down"}}),
        httpx.UnsupportedProtocol("No scheme"),
        FileNotFoundError("prompt.txt"),
        KeyboardInterrupt(),
        stand_in("openai", "OpenAIError", "Slow down", status_code=429, body={"code": "x"}),
        caused(stand_in("anthropic", "AnthropicError", "No route"), httpx.ConnectError("No")),
        stand_in("google.api_core", "GoogleAPIError", "429 storage.googleapis.com", code=429),
    ],
    ids=repr,
)
def test_what_is_not_geminis_is_other(error):
    assert classify(error).kind is Kind.OTHER


@pytest.mark.parametrize(
    "error",
    [
        http_error(GEMINI_URL, quota({DAY: 20})),
        http_error("https://gateway.example", quota({DAY: 20})),
        stand_in("openai", "OpenAIError", status_code=429, body=[quota({DAY: 20})]),
        stand_in("litellm", "RateLimitError", json.dumps(quota({DAY: 20})), status_code=429),
        stand_in("google.api_core", "GoogleAPIError", f'429 No [quota_id: "{DAY}"]', code=429),
        GoogleGenerativeAIError(f"Error embedding content: {daily()}"),
    ],
    ids=lambda error: type(error).__module__,
)
def test_geminis_error_is_found_in_other_clients_exceptions(error):
    assert classify(error).kind is Kind.DAILY_QUOTA


def test_a_gateways_bare_429_is_geminis_if_gemini_was_asked_for():
    def asked_for(model):
        content = json.dumps({"model": model})
        return classify(http_error("https://gateway.example", {}, content=content)).kind

    assert asked_for("google/gemini-flash-latest") is Kind.UNKNOWN_429
    assert asked_for("llama") is Kind.OTHER


@pytest.mark.parametrize(
    "path",
    [
        "builtins.TimeoutError",
        "builtins.ConnectionResetError",
        "httpx.ReadTimeout",
        "httpx.RemoteProtocolError",
        "httpx2.ConnectError",
        "aiohttp.ServerDisconnectedError",
        "aiohttp.ClientPayloadError",
        "requests.ConnectionError",
        "requests.ReadTimeout",
        "google.auth.exceptions.TransportError",
    ],
)
def test_transport_errors_are_network_bare_or_wrapped(path):
    module, _, name = path.rpartition(".")
    error = getattr(pytest.importorskip(module), name)("Gone")
    assert classify(error).kind is Kind.NETWORK
    assert classify(caused(GoogleGenerativeAIError("Failed"), error)).kind is Kind.NETWORK


def test_a_token_refresh_is_auth_unless_the_network_failed():
    assert classify(auth.RefreshError("Revoked")).kind is Kind.AUTH
    assert classify(caused(auth.RefreshError(), auth.TransportError())).kind is Kind.NETWORK


def test_an_exception_with_a_diagnosis_gives_it_whatever_its_cause():
    own = Diagnosis(Kind.SPEND_RATE)
    error = caused(stand_in("app", "Stop", diagnosis=own), daily())
    assert classify(caused(RuntimeError(), error)) is own


def test_responses_give_their_status_body_and_headers():
    content, headers = json.dumps(quota({MINUTE: 5})).encode(), {"Retry-After": "40"}
    from_requests = requests.Response()
    vars(from_requests).update(status_code=429, _content=content, headers=headers)
    for response in (
        httpx.Response(429, content=content, headers=headers),
        from_requests,
        SimpleNamespace(status=429, _body=content, headers=headers),
    ):
        found = classify(response)
        assert (found.kind, found.limit, found.retry_after) == (Kind.RATE_LIMIT, 5, 40)


def test_an_unread_stream_is_judged_by_its_status_and_left_unread():
    response = httpx.Response(503, content=iter([json.dumps(rpc(400, "No.")).encode()]))
    assert classify(response).kind is Kind.OVERLOADED
    assert not response.is_stream_consumed
