import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.globals import set_llm_cache

from gemini_quota.testing import Failure
from tests.langchain.parts import add, press, report, stock
from tests.names import FLASH, LITE, PRO, long_prompt, wire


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
        assert report(again) == {"model": FLASH, "attempts": 0, "waited": 0, "shrunk": None}
    assert report(first)["attempts"] == len(gemini.requests) == 3


async def test_shrunk_answer_is_never_served_for_the_full_prompt(gemini, cached, clock):
    press(gemini, cached)
    assert report(cached.invoke(long_prompt()))["shrunk"]
    assert report(await cached.ainvoke(long_prompt()))["shrunk"]
    clock.advance(3600)
    cached.invoke(long_prompt())
    cached.invoke(long_prompt())
    assert [request.text == long_prompt() for request in gemini.requests] == [False, False, True]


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
