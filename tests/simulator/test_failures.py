import httpx
import pytest

from gemini_quota import Kind, classify
from gemini_quota.testing import Failure, Reply
from tests.simulator.calls import FLASH, PRO, ask, refusal

ROUTES = {
    "developer": f"/v1beta/models/{PRO}:generateContent",
    "embeddings": f"/v1beta/models/{PRO}:embedContent",
    "interactions": "/v1beta/interactions",
    "vertex": f"/v1beta1/projects/p/locations/l/publishers/google/models/{PRO}:generateContent",
}
CONTENT = {"parts": [{"text": "Hello"}]}
BODY = {"model": PRO, "input": "Hello", "contents": [CONTENT], "content": CONTENT}


@pytest.fixture(scope="module")
def http():
    with httpx.Client(headers={"x-goog-api-key": "key"}) as http:
        yield http


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "kind", [kind for kind in Kind if kind not in (Kind.NETWORK, Kind.BUDGET, Kind.DEADLINE)]
)
def test_each_kind_is_recognisable_on_each_api(gemini, http, route, kind):
    gemini.script(Failure(kind))
    response = http.post(gemini.url + ROUTES[route], json=BODY)
    assert classify(response).kind is kind
    assert gemini.refused[0].kind is kind


@pytest.mark.parametrize(
    ("route", "delay"), [("developer", 7.5), ("interactions", 8), ("vertex", 7)]
)
def test_scripted_delay_has_each_apis_precision(gemini, http, route, delay):
    gemini.script(Failure("rate_limit", retry_after=7.5))
    assert classify(http.post(gemini.url + ROUTES[route], json=BODY)).retry_after == delay


@pytest.mark.parametrize(
    ("body", "sent"), [({"a": 1}, '{"a": 1}'), ([1], "[1]"), ("<p>Busy", "<p>Busy"), (None, "")]
)
def test_verbatim_failure_is_sent_as_given(gemini, http, body, sent):
    gemini.script(Failure(status=502, body=body, headers={"Retry-After": "3"}))
    response = http.post(gemini.url + ROUTES["developer"], json=BODY)
    assert (response.status_code, response.text) == (502, sent)
    assert response.headers["retry-after"] == "3"
    assert len(gemini.refused) == 1


def test_error_from_a_proxy_reaches_the_sdks_caller(gemini, client):
    gemini.script(Failure("other"))
    assert classify(refusal(client)).kind is Kind.OTHER


def test_outage_ends_on_the_clock_and_spares_other_models(gemini, client, clock):
    gemini.outage(PRO, seconds=30)
    assert refusal(client).code == 503
    assert ask(client, model=FLASH).text
    clock.advance(30)
    assert ask(client).text


def test_outage_of_every_model_lasts_until_it_is_ended(gemini, client, clock):
    gemini.outage(None, kind="billing")
    clock.advance(1e6)
    assert "credits" in refusal(client, model=FLASH).message
    gemini.outage(None, seconds=0)
    assert ask(client).text


def test_network_outage_drops_the_connection(gemini, http):
    gemini.outage(PRO, kind="network")
    with pytest.raises(httpx.RemoteProtocolError):
        http.post(gemini.url + ROUTES["developer"], json=BODY)
    assert [(r.status, r.kind) for r in gemini.refused] == [(None, Kind.NETWORK)]


def test_retired_model_cannot_even_be_looked_up(gemini, client):
    gemini.retire(PRO)
    assert refusal(client).code == 404
    with pytest.raises(Exception, match="404"):
        client.models.get(model=PRO)


def test_silence_outlasts_a_timeout_and_the_request_is_already_logged(gemini, http):
    gemini.script(Reply(silence=3_600))
    with pytest.raises(httpx.ReadTimeout):
        http.post(gemini.url + ROUTES["developer"], json=BODY, timeout=httpx.Timeout(30, read=0.5))
    assert len(gemini.requests) == 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    "content", [b"", b"\xff", b"[]", b'{"contents": 3, "input": [{"type": "function_call"}]}']
)
def test_malformed_body_is_a_400(gemini, http, route, content):
    assert http.post(gemini.url + ROUTES[route], content=content).status_code == 400


def test_unknown_route_is_named(gemini, http):
    response = http.get(gemini.url + "/v1beta/tunedModels")
    assert response.status_code == 404
    assert "does not serve /v1beta/tunedModels" in response.text


def test_key_is_required_and_may_be_in_the_query(gemini):
    url = gemini.url + ROUTES["developer"]
    assert httpx.post(url, json=BODY).status_code == 403
    assert httpx.post(url, params={"key": "k"}, json=BODY).status_code == 200
