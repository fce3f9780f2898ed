"""The tenant and the label in a run's metadata."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelFallbackMiddleware
from langchain_classic.retrievers import ContextualCompressionRetriever
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda, RunnableParallel
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota import Budget, QuotaError, QuotaGuard
from gemini_quota._values.tenant import tenant_digest
from gemini_quota.testing import Quota, Reply
from langchain_gemini_quota import (
    QuotaAwareCompressor,
    QuotaAwareEmbeddings,
    QuotaMiddleware,
    quota_aware,
)
from tests.langchain.parts import City, ask, other_vendor, press, spend_the_day, stock
from tests.names import EMBEDDING, FLASH, PRO
from tests.shrink.corpus import passage

NOBODY = (None, None)


def config(name):
    return {"metadata": {"quota_tenant": f"{name}@example.com", "quota_label": name}}


def owner(name):
    return tenant_digest(f"{name}@example.com"), name


@pytest.fixture
def events():
    return []


@pytest.fixture
def guard(clock, events):
    return QuotaGuard(clock=clock, on_event=events.append)


def owners(events):
    return [(event.tenant, event.label) for event in events if event.type == "answer"]


@pytest.fixture(
    params=["model", "structured", "fallbacks", "text", "function", "middleware", "retriever"]
)
def runnable(request, chat, guard):
    match request.param:
        case "model":
            return chat()
        case "structured":
            return chat().with_structured_output(City)
        case "fallbacks":
            first = RunnableLambda(lambda _: 1 / 0).with_fallbacks([str | stock()])
            return quota_aware(first, guard=guard)
        case "text":
            return quota_aware(GoogleGenerativeAI(model=PRO), guard=guard)
        case "function":
            llm = chat()
            return RunnableLambda(lambda text: llm.invoke(text, {"metadata": {}, "callbacks": []}))
        case "middleware":
            agent = create_agent(stock(), middleware=[QuotaMiddleware(guard=guard)])
            return (lambda text: {"messages": [text]}) | agent
        case "retriever":
            store = InMemoryVectorStore(QuotaAwareEmbeddings(model=EMBEDDING, guard=guard))
            return RunnableParallel(context=store.as_retriever())


async def test_each_call_has_its_own_runs_tenant_and_label(runnable, events):
    runnable.invoke("Hello", config("a"))
    await runnable.ainvoke("Hello", config("b"))
    list(runnable.stream("Hello", config("c")))
    [_ async for _ in runnable.astream("Hello", config("d"))]
    [_ async for _ in runnable.astream_events("Hello", config("e"))]
    runnable.invoke("Hello")
    assert owners(events) == [*map(owner, "abcde"), NOBODY]
    assert "example.com" not in repr(events)


async def test_each_input_of_a_batch_has_its_own(runnable, events):
    runnable.batch(["Hello"] * 2, [config("a"), config("b")])
    await runnable.abatch(["Hello"] * 2, [config("c"), config("d")])
    assert sorted(owners(events)) == sorted(map(owner, "abcd"))


async def test_streams_that_take_turns_lend_their_tenant_to_nobody(chat, events):
    llm = chat()
    first, second = llm.astream("Hello", config("a")), llm.astream("Hello", config("b"))
    await asyncio.create_task(anext(first))
    await anext(second)
    await anext(first)
    await llm.ainvoke("Hello")
    for stream in second, first:
        [_ async for _ in stream]
    assert owners(events) == [NOBODY, owner("b"), owner("a")]


@pytest.mark.parametrize("how", ["invoke", "stream", "events"])
async def test_metadata_overrides_a_block_only_in_what_it_names(chat, guard, events, how):
    with guard.options(tenant="a@example.com"), guard.track("a"):
        await ask(chat(), how, config=config("b"))
        await ask(chat(), how, config={"metadata": {"quota_label": "c"}})
    assert owners(events) == [owner("b"), (owner("a")[0], "c")]


def test_cached_answer_of_a_fallback_is_the_readers(gemini, chat, events):
    spend_the_day(gemini, PRO)
    llm = chat(cache=InMemoryCache())
    for name in "ab":
        llm.invoke("Hello", config(name))
    assert (owners(events), len(gemini.answered)) == ([owner("a"), owner("b")], 1)


async def test_compressors_cut_is_the_runs(gemini, chat, guard, events):
    documents = [Document(passage(f"{n} of a tenant", 1_000)) for n in range(20)]
    retriever = ContextualCompressionRetriever(
        base_retriever=RunnableLambda(lambda _: documents),
        base_compressor=QuotaAwareCompressor(guard=guard),
    )
    press(gemini, chat())
    events.clear()
    retriever.invoke("Which?", config("a"))
    await retriever.ainvoke("Which?", config("b"))
    assert [(event.tenant, event.label) for event in events] == [owner("a"), owner("b")]


def test_budget_function_is_asked_only_about_the_runs_tenant(chat, clock):
    asked = []
    guard = QuotaGuard(clock=clock, deadline=30, tenant_budget=asked.append)
    chat(guard=guard).with_fallbacks([other_vendor()]).invoke("Hello", config("a"))
    assert set(asked) == {"a@example.com"}


def test_agent_of_a_tenant_past_its_budget_stops_and_its_neighbours_goes_on(gemini, clock):
    guard = QuotaGuard(clock=clock, tenant_budget=Budget(day=0.10))
    middleware = [QuotaMiddleware(guard=guard), ModelFallbackMiddleware(stock(FLASH))]
    agent, question = create_agent(stock(), middleware=middleware), {"messages": ["Hello"]}
    gemini.script(Reply("Dear.", thinking_tokens=10_000))
    agent.invoke(question, config("a"))
    with pytest.raises(QuotaError, match="tenant's budget"):
        agent.invoke(question, config("a"))
    agent.invoke(question, config("b"))
    assert len(gemini.requests) == 2


def test_tenant_that_is_not_text_is_refused_before_any_request(gemini, chat):
    with pytest.raises(TypeError, match="tenant must be text"):
        chat().invoke("Hello", {"metadata": {"quota_tenant": 17}})
    assert gemini.requests == []


async def test_streamed_wait_says_nothing_of_the_quota(gemini, chat, events):
    gemini.quotas[PRO] = Quota(rpm=17)
    llm = chat(PRO)
    for _ in range(17):
        llm.invoke("Hello")
    parts = create_agent(llm).astream({"messages": ["Hello"]}, stream_mode="custom")
    streamed, *_ = [part["gemini_quota"] async for part in parts]
    own = next(event for event in events if event.type == "wait")
    assert (own.limit, "17 requests" in own.detail) == (17, True)
    assert not streamed.keys() & {"pool", "quota_id", "limit"}
    assert not any(secret in repr(streamed) for secret in (own.pool, own.quota_id, "17 requests"))
