"""A switch of model or endpoint must not itself cause a 400."""

import pytest
from google import genai
from langchain_google_genai.chat_models import ChatGoogleGenerativeAIError

from gemini_quota import MemoryStore, QuotaError, QuotaGuard
from gemini_quota.testing import Failure, FakeGemini, Reply
from tests.langchain.parts import (
    CALLS_ADD,
    WAYS,
    add,
    ask,
    on_vertex,
    press,
    report,
    spend_the_day,
    stock,
    thinking_of,
    with_results,
)
from tests.names import FLASH, LITE, PRO, wire

MINIMAL = [
    {"thinking_level": "minimal"},
    {"reasoning_effort": "minimal"},
    {"thinking_config": {"thinking_level": "minimal"}},
]


def sent(gemini):
    return [(request.model, thinking_of(request), request.kind) for request in gemini.requests]


@pytest.mark.parametrize(
    ("settings", "per_call"),
    [
        *((form, {}) for form in MINIMAL),
        *(({}, form) for form in MINIMAL),
        ({}, {"generation_config": MINIMAL[2]}),
    ],
    ids=str,
)
def test_level_is_fitted_to_a_model_whose_levels_are_known(gemini, chat, api, settings, per_call):
    flash, pro = "gemini-3.5-flash", "gemini-3.1-pro-preview"
    spend_the_day(gemini, flash)
    chat(flash, pro, **settings, **api).invoke("Hello", **per_call)
    assert sent(gemini) == [(flash, "minimal", "daily_quota"), (pro, "low", None)]


@pytest.mark.parametrize(
    ("fallback", "settings", "value"),
    [
        (PRO, {"thinking_level": "minimal"}, "minimal"),
        (PRO, {"thinking_budget": 0}, 0),
        ("gemini-2.5-pro", {"thinking_level": "low"}, "low"),
    ],
)
@pytest.mark.parametrize("how", ["invoke", "astream"])
async def test_setting_that_a_fallback_rejects_is_withdrawn_and_remembered(
    gemini, chat, fallback, settings, value, how
):
    spend_the_day(gemini, FLASH)
    llm = chat(FLASH, fallback, **settings)
    await ask(llm, how)
    await ask(llm, how)
    assert sent(gemini)[1:] == [(fallback, value, "bad_request"), *[(fallback, None, None)] * 2]


def test_users_own_bad_setting_is_raised(gemini, chat):
    with pytest.raises(Exception, match="MINIMAL is not supported"):
        chat(thinking_level="minimal").invoke("Hello")
    assert wire(gemini) == [(PRO, "bad_request")]


def test_lowered_level_that_is_rejected_is_withdrawn_and_remembered(gemini, chat):
    llm = chat("gemini-2.5-pro")
    gemini.script(Failure("spend_rate"))
    llm.invoke("Hello")
    llm.invoke("Hello")
    outcomes = [(thinking, kind) for _, thinking, kind in sent(gemini)]
    assert outcomes == [(None, "spend_rate"), ("low", "bad_request"), (None, None), (None, None)]


@pytest.mark.parametrize(
    ("settings", "lowered"),
    [
        ({}, "low"),
        ({"thinking_level": "high"}, "low"),
        ({"thinking_level": "minimal"}, "minimal"),
        ({"thinking_budget": 4_000}, 2_000),
        ({"thinking_budget": 0}, 0),
    ],
)
def test_pressure_lowers_thinking_and_never_raises_it(gemini, chat, settings, lowered):
    llm = chat(FLASH, **settings)
    press(gemini, llm)
    llm.invoke("Hello")
    assert sent(gemini) == [(FLASH, lowered, None)]


def cache_for(model):
    with genai.Client() as client:
        return client.caches.create(model=model, config={"contents": "A long book."}).name


@pytest.mark.parametrize("per_call", [False, True])
def test_model_that_cannot_use_the_cache_is_skipped_with_a_reason(gemini, chat, per_call):
    cache = {"cached_content": cache_for(PRO)}
    llm = chat().bind(**cache) if per_call else chat(**cache)
    spend_the_day(gemini, PRO)
    with pytest.raises(QuotaError, match=f"{FLASH}: it cannot use the request's cached content"):
        llm.invoke("Hello")
    assert wire(gemini)[1:] == [(PRO, "daily_quota")]


def test_fallback_with_a_cache_of_its_own_answers(gemini, chat):
    own = cache_for(FLASH)
    llm = chat(stock(cached_content=cache_for(PRO)), stock(FLASH, cached_content=own))
    spend_the_day(gemini, PRO)
    llm.invoke("Hello")
    assert [request.body["cachedContent"] for request in gemini.answered] == [own]


@pytest.mark.parametrize("how", ["invoke", "stream", "events"])
async def test_tool_loop_keeps_its_signature_from_pro_to_flash(gemini, chat, api, how):
    llm = chat(**api).bind_tools([add])
    gemini.script(CALLS_ADD, Failure("daily_quota"))
    llm.invoke(with_results(await ask(llm, how)))
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (FLASH, None)]
    assert "skip_thought" not in str(gemini.requests[2].body)


@pytest.mark.parametrize("version", ["v0", "v1"])
@pytest.mark.parametrize("how", ["invoke", "stream", "events"])
async def test_tool_loop_crosses_to_another_endpoint_and_back(
    gemini, chat, clock, api, how, version
):
    settings = {"output_version": version, "include_thoughts": True, **api}
    home = stock(**settings)
    with FakeGemini(clock=clock) as abroad:
        llm = chat(home, stock(FLASH, **settings)).bind_tools([add])
        two_calls = Reply("Adding.", tool_calls=[*CALLS_ADD.tool_calls] * 2)
        gemini.script(two_calls, Failure("daily_quota"), "Done.")
        abroad.script(two_calls)

        messages = with_results(await ask(llm, how))
        messages += with_results(await ask(llm, how, messages))[1:]
        before = [message.model_copy(deep=True) for message in messages]
        clock.advance(24 * 3600)
        assert (await ask(llm, how, messages)).text == "Done."

    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (PRO, None)]
    assert wire(abroad) == [(FLASH, None)]
    assert messages == before


@pytest.mark.parametrize("vertex_first", [False, True])
@pytest.mark.parametrize("joined_by", ["models", "with_fallbacks"])
def test_tool_loop_crosses_to_vertex_and_back(gemini, chat, clock, vertex_first, joined_by):
    first, second = (on_vertex(), stock()) if vertex_first else (stock(), on_vertex())
    llm = chat(first, second) if joined_by == "models" else chat(first).with_fallbacks([second])
    llm = llm.bind_tools([add])
    gemini.script(CALLS_ADD, Failure("daily_quota"), CALLS_ADD, "Done.")

    messages = with_results(llm.invoke("Hello"))
    messages += with_results(llm.invoke(messages))[1:]
    clock.advance(24 * 3600)
    assert report(llm.invoke(messages))["attempts"] == 1
    assert [r.vertex for r in gemini.answered] == [vertex_first, not vertex_first, vertex_first]
    assert len(gemini.refused) == 1


@pytest.mark.parametrize("how", WAYS)
async def test_long_answer_from_vertex_stays_in_its_pool_and_can_cross_back(
    gemini, chat, clock, how
):
    guard = QuotaGuard(pool="home", store=MemoryStore(), clock=clock)
    llm = chat(stock(), on_vertex(), guard=guard).bind_tools([add])
    gemini.script(Failure("daily_quota"), Reply("One", finish_reason="CONTINUATION"), CALLS_ADD)
    answer = await ask(llm, how)
    assert report(answer)["pool"] != "home"

    clock.advance(24 * 3600)
    assert report(llm.invoke(with_results(answer)))["attempts"] == 1
    assert [request.vertex for request in gemini.answered] == [True, True, False]


@pytest.mark.parametrize("how", WAYS)
async def test_refused_search_leaves_plain_calls_alone(gemini, chat, api, how):
    gemini.lacks[PRO] = {"search"}
    llm = chat(PRO, **api)
    for _ in range(2):
        with pytest.raises(QuotaError, match=r"(?i)search"):
            await ask(llm.bind_tools([{"google_search": {}}]), how)
    assert report(await ask(llm, how))["waited"] == 0
    assert wire(gemini)[-1] == (PRO, None)


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize(
    "settings",
    [
        {"include_thoughts": True, "thinking_level": "low"},
        {"thinking_config": {"include_thoughts": True, "thinking_level": "low"}},
    ],
    ids=["flat", "nested"],
)
async def test_fallback_that_cannot_show_thoughts_is_asked_without(gemini, chat, how, settings):
    gemini.lacks[FLASH] = {"include_thoughts"}
    spend_the_day(gemini, PRO)
    llm = chat(**settings)
    for _ in range(2):
        await ask(llm, how)
    assert [kind for _, kind in wire(gemini)].count("bad_request") == 1
    assert sent(gemini)[-2:] == [(FLASH, "low", None)] * 2


@pytest.mark.parametrize("how", WAYS)
async def test_fallback_that_rejects_tools_with_json_is_passed_over_for_those(
    gemini, chat, api, how
):
    gemini.lacks[FLASH] = {"tools_with_json"}
    spend_the_day(gemini, PRO)
    llm = chat(PRO, FLASH, LITE, **api)
    both = llm.bind_tools([add]).bind(response_mime_type="application/json")
    for each in both, both, llm:
        await ask(each, how)
    assert wire(gemini)[1:] == [(FLASH, "bad_request"), (LITE, None), (LITE, None), (FLASH, None)]


@pytest.mark.parametrize("settings", [{}, {"response_modalities": ["IMAGE"]}])
def test_image_is_never_asked_of_a_text_model(gemini, chat, settings):
    painter = "gemini-3-pro-image"
    spend_the_day(gemini, painter)
    with pytest.raises(QuotaError):
        chat(painter, FLASH, **settings).invoke("Draw a cat.")
    assert wire(gemini) == [(painter, "daily_quota")]


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("feature", ["include_thoughts", "tools_with_json"])
async def test_first_models_own_400_is_raised_at_once(gemini, chat, how, feature):
    gemini.lacks[PRO] = {feature}
    llm = chat(include_thoughts=True, response_mime_type="application/json").bind_tools([add])
    with pytest.raises(ChatGoogleGenerativeAIError):
        await ask(llm, how)
    assert wire(gemini) == [(PRO, "bad_request")]


def rejection(message):
    error = {"code": 400, "status": "INVALID_ARGUMENT", "message": message}
    return Failure(status=400, body={"error": error})


def test_rejection_is_remembered_only_for_requests_with_the_same_settings(gemini, chat):
    spend_the_day(gemini, PRO)
    gemini.script(rejection("Logprobs is not enabled for this model."), model=FLASH)
    llm = chat(PRO, FLASH, LITE)
    odd = llm.bind(generation_config={"response_logprobs": True})
    models = [report(each.invoke("Hello"))["model"] for each in (odd, odd, llm)]
    assert models == [LITE, LITE, FLASH]


def test_fallbacks_400_in_new_words_moves_on_and_the_last_models_is_raised(gemini, chat):
    spend_the_day(gemini, PRO)
    unknown = rejection("Please use the other field instead.")
    gemini.script(unknown, unknown, model=FLASH)
    gemini.script("Here.", unknown, model=LITE)
    llm = chat(PRO, FLASH, LITE)
    assert llm.invoke("Hello").text == "Here."
    with pytest.raises(ChatGoogleGenerativeAIError, match="other field"):
        llm.invoke("Hello")


def test_fallback_that_langchain_will_not_prefill_is_passed_over(gemini, chat):
    spend_the_day(gemini, PRO)
    llm = chat(PRO, "gemini-3.6-flash", "gemini-3-flash-preview")
    answer = llm.invoke([("user", "Count."), ("ai", "One,")])
    assert report(answer)["model"] == "gemini-3-flash-preview"
