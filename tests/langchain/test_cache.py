import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota import QuotaGuard
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import quota_aware
from tests.langchain.parts import add, ask, press, report, spend_the_day, stock
from tests.names import FLASH, LITE, PRO, long_prompt, wire

DAY = 24 * 3600


@pytest.fixture(params=["own", "handed in", "global", "streaming"])
def cached(request, chat):
    cache = InMemoryCache()
    match request.param:
        case "own":
            return chat(cache=cache)
        case "handed in":
            return chat(stock(cache=cache), FLASH)
        case "global":
            set_llm_cache(cache)
            return chat()
        case "streaming":
            return chat(cache=cache, streaming=True)


async def test_cached_answer_costs_no_request_and_says_so(gemini, cached):
    gemini.script(Failure("rate_limit", retry_after=5), Failure("daily_quota"))
    first = cached.invoke("Hello")
    for again in cached.invoke("Hello"), await cached.ainvoke("Hello"):
        assert again.text == first.text
        assert report(again) == report(first) | {"attempts": 0, "waited": 0, "cost": 0}
    assert report(first)["attempts"] == len(gemini.requests) == 3
    assert report(first)["cost"] > 0


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_fallbacks_answer_is_served_only_while_the_call_would_go_there(
    gemini, cached, clock, how
):
    gemini.script(Failure("daily_quota"))
    models = [report(await ask(cached, how))["model"] for _ in range(2)]
    clock.advance(DAY)
    models += [report(await ask(cached, how))["model"] for _ in range(2)]
    assert models == [FLASH, FLASH, PRO, PRO]
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (PRO, None)]


def test_first_models_answer_is_served_while_it_is_closed(gemini, cached):
    cached.invoke("Hello")
    spend_the_day(gemini, PRO)
    cached.invoke("Goodbye")
    assert report(cached.invoke("Hello"))["model"] == PRO
    assert len(gemini.requests) == 3


def test_fallbacks_answer_is_under_the_key_that_it_has_alone(gemini, chat):
    set_llm_cache(InMemoryCache())
    gemini.script(Failure("daily_quota"))
    chat().bind_tools([add]).invoke("Hello", stop=["."])
    chat(FLASH).bind_tools([add]).invoke("Hello", stop=["."])
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None)]


@pytest.mark.parametrize("how", ["invoke", "ainvoke"])
async def test_resumed_batch_buys_nothing_twice(gemini, chat, clock, how):
    set_llm_cache(InMemoryCache())
    gemini.script(*[Failure("daily_quota")] * 2)
    llm = chat(PRO, FLASH, LITE, guard=QuotaGuard.batch(clock=clock))
    llm.invoke("Hello")
    clock.advance(DAY)
    tracer = RunCollectorCallbackHandler()
    again = await ask(llm, how, config={"callbacks": [tracer]})
    assert report(again)["model"] == tracer.traced_runs[0].metadata["ls_model_name"] == LITE
    assert len(gemini.requests) == 3


async def test_text_models_fallback_is_kept_apart_too(gemini, guard, clock):
    text_model = GoogleGenerativeAI(model=PRO, cache=InMemoryCache())
    llm = quota_aware(text_model, fallbacks=[FLASH], guard=guard)
    gemini.script(Failure("daily_quota"), "From Flash", "From Pro")
    assert llm.invoke("Hello") == await llm.ainvoke("Hello") == "From Flash"
    clock.advance(DAY)
    assert await llm.ainvoke("Hello") == llm.invoke("Hello") == "From Pro"
    assert len(gemini.requests) == 3


def released_entry(model):
    """A cache as the first release filled it, for Pro then Flash."""
    key = "\n".join(stock(name, temperature=None)._get_llm_string() for name in (PRO, FLASH))
    metadata = {"gemini_quota": {"model": model, "attempts": 0, "waited": 0.0, "shrunk": None}}
    message, cache = AIMessage("Kept", response_metadata=metadata), InMemoryCache()
    entry = [ChatGeneration(message=message, generation_info=metadata)]
    cache.update(dumps([HumanMessage("Hello").model_copy(update={"id": None})]), key, entry)
    return cache


def test_released_entry_still_hits_with_all_of_todays_report(gemini, chat):
    hit = chat(cache=released_entry(PRO)).invoke("Hello")
    assert (hit.text, report(hit)["cost"], gemini.requests) == ("Kept", 0, [])
    assert report(hit).keys() == report(chat().invoke("Hello")).keys()


def test_released_entry_of_a_fallback_counts_as_that_models(gemini, chat, clock):
    llm = chat(cache=released_entry(FLASH))
    gemini.script(Failure("daily_quota"))
    llm.invoke("Goodbye")
    assert llm.invoke("Hello").text == "Kept"
    clock.advance(DAY)
    with llm.guard.options(priority="background"):
        assert llm.invoke("Hello").text == "Kept"
    assert report(llm.invoke("Hello"))["model"] == PRO


@pytest.mark.parametrize(
    "useless",
    [Reply(""), Reply("Adding.", finish_reason="MALFORMED_FUNCTION_CALL"), Reply(blocked="SAFETY")],
    ids=["empty", "malformed", "blocked"],
)
def test_useless_answer_is_not_kept(gemini, cached, useless):
    gemini.reply = lambda _: useless
    cached.invoke("Hello")
    gemini.reply = lambda _: "Better"
    assert cached.invoke("Hello").text == "Better"


async def test_shrunk_answer_is_never_served_for_the_full_prompt(gemini, cached, clock):
    press(gemini, cached)
    assert report(cached.invoke(long_prompt()))["shrunk"]
    assert report(await cached.ainvoke(long_prompt()))["shrunk"]
    clock.advance(3600)
    cached.invoke(long_prompt())
    cached.invoke(long_prompt())
    assert ["thinkingConfig" in str(request.body) for request in gemini.requests] == [
        True,
        True,
        False,
    ]


async def test_shrunk_answer_is_not_cached_by_an_event_stream(gemini, chat):
    llm = chat(cache=InMemoryCache())
    press(gemini, llm)
    chain = llm | (lambda message: message.text)
    for _ in range(2):
        assert [event async for event in chain.astream_events(long_prompt())]
    assert len(gemini.requests) == 2


def test_key_covers_the_whole_chain_and_its_settings(gemini, chat):
    set_llm_cache(InMemoryCache())

    def variants():
        yield from (stock(), chat(), chat(PRO, LITE), chat(seed=1), chat().bind_tools([add]))
        yield from (chat(PRO, stock(FLASH, top_k=k)) for k in (1, 2))

    for llm in *variants(), *variants():
        llm.invoke("Hello")
    assert wire(gemini) == [(PRO, None)] * 7


def test_model_that_opts_out_skips_the_global_cache(gemini, chat):
    set_llm_cache(InMemoryCache())
    llm = chat(stock(cache=False), FLASH)
    llm.invoke("Hello")
    llm.invoke("Hello")
    assert len(gemini.requests) == 2


def test_thoughts_alone_are_not_kept(gemini, chat):
    llm = chat(cache=InMemoryCache(), include_thoughts=True)
    gemini.script(*[Reply("")] * 3, "Here.")
    assert [llm.invoke("Hello").text for _ in range(2)] == ["", "Here."]


def test_fallbacks_cached_answer_leaves_a_trail(gemini, cached, guard):
    spend_the_day(gemini, PRO)
    cached.invoke("Hello")
    with guard.track() as events:
        cached.invoke("Hello")
    assert [(event.type, event.model) for event in events] == [("fallback", PRO), ("answer", FLASH)]
