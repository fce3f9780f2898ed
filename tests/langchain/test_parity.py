"""Whatever the stock model does, the wrapper does, on a fallback too."""

import copy
from unittest.mock import ANY

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.rate_limiters import BaseRateLimiter
from langchain_core.runnables import ConfigurableField
from langchain_google_genai import HarmBlockThreshold, HarmCategory

from gemini_quota.testing import Failure, Reply
from tests.langchain.parts import (
    IMAGE,
    WAYS,
    City,
    Recorder,
    add,
    ask,
    config_of,
    on_vertex,
    report,
    spend_the_day,
    stock,
)
from tests.names import FLASH, LITE, PRO, wire

PDF = {"type": "file", "base64": "JVBERi0xLjQ=", "mime_type": "application/pdf"}
MESSAGES = [SystemMessage("Be brief."), HumanMessage([{"type": "text", "text": "Hi"}, IMAGE, PDF])]
SAFETY = {HarmCategory.HARM_CATEGORY_HARASSMENT: HarmBlockThreshold.BLOCK_NONE}

USES = {
    "plain": lambda llm: llm,
    "settings": lambda llm: llm.bind(temperature=0.2, stop=["END"], max_output_tokens=3_000),
    "generation_config": lambda llm: llm.bind(generation_config={"top_p": 0.5}),
    "thoughts": lambda llm: llm.bind(thinking_level="low", include_thoughts=True),
    "safety": lambda llm: llm.bind(safety_settings=SAFETY),
    "tools": lambda llm: llm.bind_tools([add], tool_choice="any"),
    "tool_config": lambda llm: llm.bind_tools([add], {"function_calling_config": {"mode": "ANY"}}),
    "search": lambda llm: llm.bind_tools([{"google_search": {}}]),
    "json_schema": lambda llm: llm.with_structured_output(City),
    "json_mode": lambda llm: llm.with_structured_output(City.model_json_schema(), "json_mode"),
    "function_calling": lambda llm: llm.with_structured_output(City, method="function_calling"),
    "include_raw": lambda llm: llm.with_structured_output(City, include_raw=True),
}


def comparable(result):
    """Without the ids and signatures that differ between two answers."""
    if isinstance(result, dict) and "raw" in result:
        return result | {"raw": comparable(result["raw"])}
    if not hasattr(result, "content_blocks"):
        return result
    calls = [(call["name"], call["args"]) for call in result.tool_calls]
    kinds = [block["type"] for block in result.content_blocks]
    metadata = result.response_metadata.keys() - {"gemini_quota"}
    return type(result), result.text, calls, kinds, result.usage_metadata, metadata


@pytest.mark.parametrize("use", USES)
def test_request_and_result_are_the_stock_models(gemini, chat, api, use):
    expected = USES[use](stock(FLASH, temperature=0, **api)).invoke(MESSAGES)
    spend_the_day(gemini, PRO)
    result = USES[use](chat(temperature=0, **api)).invoke(MESSAGES)
    assert wire(gemini) == [(FLASH, None), (PRO, "daily_quota"), (FLASH, None)]
    assert gemini.requests[2].body == gemini.requests[0].body
    assert comparable(result) == comparable(expected)


@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize("how", [*WAYS, "events"])
async def test_every_way_of_asking_gives_the_stock_message(gemini, chat, api, how, version):
    settings = {"output_version": version, "include_thoughts": True, **api}
    expected = await ask(stock(FLASH, **settings), how)
    spend_the_day(gemini, PRO)
    message = await ask(chat(**settings), how)
    assert comparable(message) == comparable(expected)
    expected = {"model": FLASH, "attempts": 2, "waited": 0, "shrunk": None, "tier": "standard"}
    assert report(message) == expected | {"pool": ANY, "cost": ANY}


def test_include_raw_returns_a_parsing_error_without_asking_again(gemini, chat):
    gemini.script("Not JSON.")
    result = chat().with_structured_output(City, include_raw=True).invoke("Hello")
    assert (result["parsed"], result["raw"].text) == (None, "Not JSON.")
    assert isinstance(result["parsing_error"], ValueError)
    assert len(gemini.requests) == 1


def test_code_execution_is_sent_as_by_the_stock_model(gemini, chat):
    for llm in stock("gemini-3.5-flash"), chat("gemini-3.5-flash"):
        llm.invoke("Hello", code_execution=True)
    assert gemini.requests[1].body == gemini.requests[0].body


def test_aliases_get_no_temperature_that_nobody_set(gemini, chat):
    spend_the_day(gemini, PRO)
    chat().invoke("Hello")
    assert ["temperature" in config_of(request) for request in gemini.requests] == [False, False]


def test_model_named_in_a_call_replaces_only_the_first(gemini, chat, api):
    spend_the_day(gemini, LITE)
    llm = chat(**api)
    llm.invoke("Hello", model=LITE)
    llm.invoke("Hello")
    assert wire(gemini) == [(LITE, "daily_quota"), (FLASH, None), (PRO, None)]


def test_profile_holds_for_every_model(chat):
    small = stock(FLASH, profile={"max_input_tokens": 1_000, "tool_calling": False})
    assert chat(PRO).profile == stock().profile
    assert chat(PRO, small).profile == stock().profile | small.profile


def test_own_profile_survives_composition(chat):
    llm = chat(profile={"max_input_tokens": 1_000}).with_fallbacks([stock(LITE)])
    assert llm.runnable.profile == {"max_input_tokens": 1_000}


@pytest.mark.parametrize("how", WAYS)
async def test_callbacks_see_one_call_with_usage_under_the_answering_model(gemini, chat, how):
    handed_in, own = Recorder(), Recorder()
    llm = chat(stock(callbacks=[handed_in]), FLASH, callbacks=[own])
    gemini.script(Failure("rate_limit", retry_after=1), Failure("daily_quota"), "aabbcc")
    with get_usage_metadata_callback() as usage:
        await ask(llm, how)
    for recorder in handed_in, own:
        assert recorder.calls == {"start": 1, "end": 1}
        assert "".join(recorder.tokens) == ("aabbcc" if "stream" in how else "")
    assert list(usage.usage_metadata) == [FLASH]
    assert usage.usage_metadata[FLASH]["output_tokens"] == gemini.answered[0].output_tokens


async def test_event_stream_shows_one_run_and_each_token_once(gemini, chat):
    gemini.script(Failure("daily_quota"), "aabbcc")
    events = [event async for event in chat().astream_events("Hello", version="v2")]
    start, *chunks, end = events
    assert (start["event"], end["event"]) == ("on_chat_model_start", "on_chat_model_end")
    assert "".join(event["data"]["chunk"].text for event in chunks) == "aabbcc"
    assert report(end["data"]["output"])["model"] == FLASH


async def test_async_content_block_stream_carries_the_report(gemini, chat):
    gemini.script(Failure("daily_quota"), "aabbcc")
    stream = await chat().astream_events("Hello", version="v3")
    assert "".join([text async for text in stream.text]) == "aabbcc"
    assert report(await stream.output)["model"] == FLASH


class Turnstile(BaseRateLimiter):
    passed = 0

    def acquire(self, *, blocking=True):
        self.passed += 1
        return True

    async def aacquire(self, *, blocking=True):
        return self.acquire()


@pytest.mark.parametrize("how", WAYS)
async def test_each_models_rate_limiter_sees_that_models_requests(gemini, chat, how):
    pro, flash, own = Turnstile(), Turnstile(), Turnstile()
    llm = chat(stock(rate_limiter=pro), stock(FLASH, rate_limiter=flash), rate_limiter=own)
    gemini.script(Failure("rate_limit", retry_after=1), Failure("daily_quota"))
    await ask(llm, how)
    assert (pro.passed, flash.passed, own.passed) == (2, 1, 1)


@pytest.mark.parametrize("setting", [{"disable_streaming": True}, {"streaming": False}])
def test_handed_in_model_that_must_not_stream_does_not(gemini, chat, setting):
    list(chat(stock(**setting)).stream("Hello"))
    assert [request.stream for request in gemini.requests] == [False]


@pytest.mark.parametrize("how", WAYS)
async def test_handed_in_model_is_unchanged_and_never_retries(gemini, chat, api, how):
    model = stock(max_retries=4, thinking_level="high", **api)
    before = copy.copy(model.__dict__)
    spend_the_day(gemini, PRO)
    await ask(chat(model, FLASH), how, http_options={"retry_options": {"attempts": 5}})
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]
    assert model.__dict__ == before


def test_retry_sends_what_the_first_attempt_sent(gemini, chat, api):
    gemini.script(Failure("rate_limit", retry_after=1), Failure("overloaded"))
    chat(**api).bind_tools([add]).invoke(MESSAGES)
    first, *retries = gemini.requests
    assert [retry.body for retry in retries] == [first.body] * 2


@pytest.mark.parametrize("how", WAYS)
async def test_silence_ends_at_the_users_timeout(gemini, chat, api, how):
    gemini.script(Reply("Too late.", silence=60), Failure("daily_quota"), model=PRO)
    llm = chat(stock(timeout=0.2, **api), stock(FLASH, **api))
    assert report(await ask(llm, how))["model"] == FLASH


def test_copy_with_other_settings_applies_them_to_every_model(gemini, chat):
    llm = chat(temperature=0)
    spend_the_day(gemini, LITE)
    llm.model_copy(update={"temperature": 1.0, "model": LITE}).invoke("Hello")
    copy.copy(llm).invoke("Hello")
    sent = [(request.model, config_of(request)["temperature"]) for request in gemini.requests]
    assert sent == [(LITE, 1), (FLASH, 1), (PRO, 0)]


def test_copy_refuses_a_list_of_models_that_it_would_not_use(chat):
    with pytest.raises(TypeError, match="make another"):
        chat().model_copy(update={"models": [LITE]})


def test_configurable_field_reaches_every_named_model(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat().configurable_fields(temperature=ConfigurableField(id="t"))
    llm.invoke("Hello", {"configurable": {"t": 0.25}})
    assert [config_of(request)["temperature"] for request in gemini.requests] == [0.25, 0.25]


def test_wrapper_is_an_alternative_like_any_other(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat().configurable_alternatives(ConfigurableField(id="which"), cheap=chat(LITE))
    llm.invoke("Hello")
    llm.invoke("Hello", {"configurable": {"which": "cheap"}})
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (LITE, None)]


def test_configuring_a_handed_in_model_leaves_a_name_on_its_own_endpoint(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat(on_vertex(), FLASH).configurable_fields(temperature=ConfigurableField(id="t"))
    llm.invoke("Hello", {"configurable": {"t": 0.25}})
    assert [request.vertex for request in gemini.requests] == [True, False]
