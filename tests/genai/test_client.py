"""What is particular to the bare client. tests/guard runs the call paths and remedies on it."""

import gc
import pickle
from contextlib import suppress
from dataclasses import dataclass

import pytest
from google import genai
from google.genai import errors, types
from langsmith.wrappers import wrap_gemini

from gemini_quota import QuotaError, QuotaGuard, Shrink
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Failure, Quota, Reply
from tests.names import FLASH, PRO, long_prompt, wire


def ask(client, model=PRO, contents="Hello", **config):
    return client.models.generate_content(model=model, contents=contents, config=config or None)


def test_it_is_a_client_and_the_original_is_unchanged(gemini, guard):
    original = genai.Client()
    client = quota_aware(original, fallbacks=[FLASH], guard=guard)
    gemini.quotas[PRO] = Quota(rpd=0)
    assert isinstance(client, genai.Client)
    assert report_of(ask(client))["model"] == FLASH
    assert client.models.get(model=FLASH).name.endswith(FLASH)
    del client
    gc.collect()
    assert report_of(ask(original, FLASH)) is None
    with pytest.raises(errors.ClientError) as raised:
        ask(original)
    assert not isinstance(raised.value, QuotaError)


def test_wrapping_again_replaces_the_guard_and_the_fallbacks(client, gemini, guard):
    gemini.quotas[PRO] = Quota(rpd=0)
    with pytest.raises(QuotaError):
        ask(quota_aware(client, guard=guard))
    assert wire(gemini) == [(PRO, "zero_quota")]


@pytest.mark.filterwarnings("ignore:.*wrap_gemini is in beta")
def test_a_tracer_may_patch_the_client_before_or_after_the_guard(client, gemini, guard):
    gemini.quotas[PRO] = Quota(rpd=0)
    response = wrap_gemini(client).models.generate_content(model=PRO, contents="Hello")
    assert report_of(response)["model"] == FLASH
    traced = wrap_gemini(genai.Client())
    models = quota_aware(traced, fallbacks=[FLASH], guard=guard).models
    *_, last = models.generate_content_stream(model=PRO, contents="Hello")
    for response in last, models.generate_content(model=PRO, contents="Hello"):
        assert report_of(response)["model"] == FLASH
    assert report_of(traced.models.generate_content(model=FLASH, contents="Hello")) is None


def test_a_fallback_that_is_the_model_asked_for_is_not_tried_twice(client, gemini):
    gemini.script(Failure("daily_quota"))
    with pytest.raises(QuotaError) as raised:
        ask(client, FLASH)
    assert str(raised.value).count(f"{FLASH}:") == 1


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"fallbacks": FLASH}, TypeError, "must be a list"),
        ({"fallbacks": [3]}, TypeError, "got a int"),
        ({"fallbacks": [" "]}, ValueError, "blank"),
        ({"fallbacks": [f"{FLASH}@cheap"]}, ValueError, "@flex"),
        ({"guard": "prod"}, TypeError, "QuotaGuard"),
        ({"client": "key"}, TypeError, "genai.Client"),
    ],
)
def test_bad_arguments_name_their_cause(client, arguments, error, words):
    with pytest.raises(error, match=words):
        quota_aware(**{"client": client, **arguments})


@pytest.mark.parametrize(
    ("kind", "sdk_error", "code"),
    [
        ("daily_quota", errors.ClientError, 429),
        ("model_unavailable", errors.ClientError, 404),
        ("overloaded", errors.ServerError, 503),
    ],
)
def test_the_error_is_the_sdks_too_and_survives_pickling(client, gemini, kind, sdk_error, code):
    gemini.outage(FLASH, kind=kind)
    with pytest.raises(QuotaError) as raised:
        ask(client, FLASH)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert isinstance(error, sdk_error) and isinstance(error, QuotaError)
        assert (error.code, error.diagnosis.kind, str(error)) == (code, kind, raised.value.message)


@pytest.mark.parametrize("way", ["models", "chat", "stream", "async_chat_stream"])
async def test_automatic_function_calling_guards_each_request_and_runs_a_tool_once(
    client, gemini, way
):
    cities = []

    def weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return "fine"

    call = Reply(tool_calls=[("weather", {"city": "Oslo"})])
    gemini.script(Failure("overloaded"), call, Failure("daily_quota"), "Fine.")
    config = {"tools": [weather]}
    if way == "models":
        last = ask(client, **config)
    elif way == "chat":
        last = client.chats.create(model=PRO, config=config).send_message("Hello")
    elif way == "stream":
        *_, last = client.models.generate_content_stream(model=PRO, contents="Hi", config=config)
    else:
        chat = client.aio.chats.create(model=PRO, config=config)
        *_, last = [chunk async for chunk in await chat.send_message_stream("Hello")]
    assert cities == ["Oslo"]
    assert wire(gemini) == [(PRO, "overloaded"), (PRO, None), (PRO, "daily_quota"), (FLASH, None)]
    assert report_of(last)["model"] == FLASH


def test_a_tool_loop_that_moves_between_endpoints_keeps_valid_signatures(gemini, guard, clock):
    def weather() -> str:
        """The weather."""
        clock.advance(60)  # Long enough for the first model to be asked again.
        return "fine"

    vertex = genai.Client(vertexai=True, api_key="other", http_options={"base_url": gemini.url})
    client = quota_aware(genai.Client(), fallbacks=[(vertex, PRO)], guard=guard)
    call = Reply(tool_calls=[("weather", {})])
    gemini.script(call, *[Failure("overloaded")] * 6, call, "Fine.")
    assert ask(client, tools=[weather]).text == "Fine."
    assert [request.vertex for request in gemini.answered] == [False, True, False]


def test_a_cut_reaches_the_system_text_if_allowed_and_never_the_users_objects(gemini, clock):
    client = quota_aware(
        genai.Client(), guard=QuotaGuard(clock=clock, shrink=Shrink(documents=True))
    )
    system = types.Content(parts=[types.Part(text=long_prompt())])
    gemini.script(Failure("spend_rate"))
    ask(client, system_instruction=system)
    full, small = gemini.requests
    assert small.input_tokens < 0.6 * full.input_tokens
    assert small.body["contents"] == full.body["contents"]
    assert system.parts[0].text == long_prompt()


def test_a_fallback_that_rejects_thoughts_is_asked_without_them(client, gemini):
    gemini.quotas[PRO], gemini.lacks[FLASH] = Quota(rpd=0), {"include_thoughts"}
    assert report_of(ask(client, thinking_config={"include_thoughts": True}))["model"] == FLASH


@pytest.mark.parametrize("vertex", [False, True])
def test_a_tier_in_the_name_is_sent_and_the_one_that_served_is_priced(gemini, guard, vertex):
    original = genai.Client(vertexai=vertex, api_key="key", http_options={"base_url": gemini.url})
    client = quota_aware(original, guard=guard)
    gemini.quotas[f"{PRO}@priority"] = Quota(rpm=1)
    reports = [report_of(ask(client, f"{PRO}@priority")) for _ in range(2)]
    assert [report["tier"] for report in reports] == ["priority", "standard"]
    assert sum(report["cost"] for report in reports) == pytest.approx(gemini.bill)


@pytest.mark.parametrize(
    ("reply", "requests"),
    [
        (Reply(""), 2),
        (Reply("", finish_reason="MALFORMED_FUNCTION_CALL"), 2),
        (Reply("", finish_reason="SAFETY"), 1),
        (Reply("", finish_reason="RECITATION"), 1),
        (Reply(blocked="SAFETY"), 1),
    ],
)
def test_an_empty_answer_is_asked_for_again_unless_it_was_blocked(client, gemini, reply, requests):
    gemini.script(reply)
    ask(client)
    assert len(gemini.requests) == requests
    gemini.script(reply)
    *_, last = client.models.generate_content_stream(model=PRO, contents="Hello")
    assert len(gemini.requests) == 2 * requests
    assert report_of(last)["attempts"] == requests


def test_an_alias_goes_to_the_api_version_that_serves_it_unless_the_user_chose(client, gemini):
    ask(client)
    ask(quota_aware(genai.Client(http_options={"api_version": "v1"})))
    ask(client, http_options={"api_version": "v1"})
    ask(client, "gemini-3.8-flash")
    original = genai.Client()
    ask(original, "gemini-3.8-flash")
    *versions, pinned, stock = [request.path.split("/")[1] for request in gemini.requests]
    assert (versions, pinned) == (["v1beta", "v1", "v1"], stock)


def test_a_stream_that_is_left_early_is_settled(client, guard):
    with guard.track() as events:
        chunks = client.models.generate_content_stream(model=PRO, contents="Hello")
        next(chunks)
        chunks.close()
    assert [event.type for event in events] == ["answer"]


def test_a_raw_response_is_not_taken_for_an_empty_one(client, gemini):
    assert "candidates" in ask(client, should_return_http_response=True).sdk_http_response.body
    assert wire(gemini) == [(PRO, None)]


def test_an_exception_that_cannot_be_hashed_reaches_the_caller(gemini, guard):
    @dataclass
    class ForbiddenError(Exception):
        host: str

    def forbid(request):
        raise ForbiddenError(request.url.host)

    options = {"client_args": {"event_hooks": {"request": [forbid]}}}
    with pytest.raises(ForbiddenError):
        ask(quota_aware(genai.Client(http_options=options), guard=guard))


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_stream_is_the_tenants_that_created_it_wherever_it_is_read(client, guard, is_async):
    with guard.options(tenant="acme"), guard.track() as events:
        models = client.aio.models if is_async else client.models
        chunks = models.generate_content_stream(model=PRO, contents="Hello")
        chunks = await chunks if is_async else chunks
    assert [chunk async for chunk in chunks] if is_async else list(chunks)
    assert [(event.type, bool(event.tenant)) for event in events] == [("answer", True)]


def test_a_patch_that_hides_a_call_from_the_guard_is_reported(gemini, guard, caplog):
    original = genai.Client()
    send = original.models.generate_content
    original.models.generate_content = lambda model, **rest: send(model=f"models/{model}", **rest)
    ask(quota_aware(original, guard=guard))
    assert "the guard did not see that call" in caplog.text


@pytest.mark.parametrize(
    "extra",
    [
        {"systemInstruction": {"parts": {"text": "Be brief."}}},
        {"generationConfig": {"maxOutputTokens": "100"}},
    ],
)
def test_an_extra_body_in_another_spelling_is_sent_as_it_is(client, gemini, extra):
    with suppress(errors.ClientError):
        ask(client, http_options={"extra_body": extra})
    assert extra.items() <= gemini.requests[0].body.items()
