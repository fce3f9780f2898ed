"""The cost that we report is the simulator's bill."""

import pytest
from google import genai
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota.testing import Quota, Reply
from langchain_gemini_quota import QuotaAwareEmbeddings, quota_aware
from tests.langchain.parts import CALLS_ADD, VERTEX, WAYS, City, add, ask, on_vertex, report
from tests.names import EMBEDDING, FLASH, LITE, PRO, long_prompt

PROMPT = long_prompt(100)


@pytest.fixture
def events(guard):
    with guard.track() as events:
        yield events


@pytest.fixture
def billed(gemini, events):
    """Checks the events against the bill, and the reports of any messages."""

    def check(*messages):
        bill = pytest.approx(gemini.bill, rel=0.01)
        assert gemini.bill > 0
        assert sum(event.cost for event in events if event.type == "answer") == bill
        if messages:
            assert sum(report(message)["cost"] for message in messages) == bill

    return check


@pytest.mark.parametrize("how", [*WAYS, "events"])
@pytest.mark.parametrize("name", [PRO, LITE, f"{FLASH}@flex", f"{FLASH}@priority"])
async def test_each_model_and_tier(chat, api, billed, how, name):
    message = await ask(chat(name, **api), how, PROMPT)
    billed(message)
    assert report(message)["tier"] == (name.partition("@")[2] or "standard")


@pytest.mark.parametrize("how", WAYS)
@pytest.mark.parametrize("where", ["gemini", "vertex"])
async def test_priority_that_overflows_is_billed_as_standard(gemini, chat, api, billed, how, where):
    name = f"{PRO}@priority"
    gemini.quotas[name] = Quota(rpm=1)
    llm = chat(on_vertex(name, **api)) if where == "vertex" else chat(name, **api)
    messages = [await ask(llm, how, PROMPT) for _ in range(2)]
    assert [report(message)["tier"] for message in messages] == ["priority", "standard"]
    billed(*messages)


@pytest.mark.parametrize("how", WAYS)
async def test_alias_costs_what_the_model_behind_it_does(gemini, chat, api, billed, how):
    gemini.aliases[LITE] = "gemini-3.8-flash"
    billed(await ask(chat(LITE, **api), how, PROMPT))


@pytest.mark.parametrize("how", WAYS)
async def test_cached_content(chat, billed, events, how):
    with genai.Client() as client:
        cache = client.caches.create(model=PRO, config={"contents": long_prompt(1_000)})
    billed(await ask(chat(PRO, cached_content=cache.name), how))
    assert events[-1].cached_tokens > 40_000


@pytest.mark.parametrize("how", WAYS)
async def test_tool_call_after_an_empty_answer(gemini, chat, api, billed, how):
    gemini.script(Reply(""), CALLS_ADD)
    billed(await ask(chat(**api).bind_tools([add]), how, PROMPT))


async def test_batches_and_structured_output(chat, api, billed):
    llm = chat(**api)
    billed(*llm.batch([PROMPT] * 2), *await llm.abatch([PROMPT] * 2))
    structured = llm.with_structured_output(City)
    structured.invoke(PROMPT)
    list(structured.stream(PROMPT))
    billed()


async def test_text_model(gemini, guard, billed):
    llm = quota_aware(GoogleGenerativeAI(model=FLASH), guard=guard)
    llm.invoke(PROMPT)
    await llm.abatch([PROMPT] * 2)
    list(llm.stream(PROMPT))
    assert [text async for text in llm.astream(PROMPT)]
    billed()


async def test_embeddings_where_the_reply_counts_tokens(gemini, guard, billed, events):
    embeddings = QuotaAwareEmbeddings(model="gemini-embedding-001", guard=guard, **VERTEX)
    embeddings.embed_documents([PROMPT])
    await embeddings.aembed_query(PROMPT)
    assert [e.input_tokens for e in events] == [r.input_tokens for r in gemini.requests]
    billed()


def test_embeddings_keep_their_estimate_where_it_does_not(gemini, guard, events):
    QuotaAwareEmbeddings(model=EMBEDDING, guard=guard).embed_documents([PROMPT])
    assert events[-1].cost == pytest.approx(gemini.bill, rel=0.25)
