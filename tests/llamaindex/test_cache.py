"""`QuotaAwareLLM(cache=…)`, and the long jobs that it lets finish."""

import asyncio
import json
import pickle
import threading
from contextlib import nullcontext

import pytest
from llama_index.core import PromptTemplate
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.core.schema import TextNode
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM
from pydantic import create_model

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Quota, Reply
from tests.llamaindex.app import ADD, CHATS, PREDICTIONS, PROMPT, City, call, collect, press, user
from tests.names import EMBEDDING, FLASH, PRO, long_prompt, wire

DAY = 24 * 3600


@pytest.fixture
def cache():
    return SimpleKVStore()


@pytest.fixture
def llm(gemini, guard, cache):
    return QuotaAwareLLM(models=[PRO, FLASH], guard=guard, cache=cache)


def report(response):
    return response.additional_kwargs["gemini_quota"]


def entries(cache):
    return sum(map(len, cache.to_dict().values()))


@pytest.mark.parametrize("method", CHATS + PREDICTIONS)
async def test_a_second_call_is_free(gemini, llm, method):
    *_, first = await collect(call(llm, method))
    (second,) = await collect(call(llm, method))

    assert str(second) == str(first)
    assert len(gemini.requests) == 1
    if method in CHATS:
        assert report(second) == report(first) | {"attempts": 0, "waited": 0, "cost": 0}
        assert second.delta == (f"A simulated answer from {PRO}." if "stream" in method else None)


async def test_an_agent_goes_on_from_a_tool_call_that_was_saved_to_disk(
    gemini, guard, llm, cache, tmp_path
):
    gemini.script(Reply(tool_calls=[("add", {"a": 1, "b": 2})]), Failure("bad_request"), "Three")
    with pytest.raises(Exception, match="400"):
        await FunctionAgent(tools=[ADD], llm=llm).run("1 + 2?")
    cache.persist(path := str(tmp_path / "answers.json"))
    later = QuotaAwareLLM(PRO, guard=guard, cache=SimpleKVStore.from_persist_path(path))

    for _ in range(2):
        assert str(await FunctionAgent(tools=[ADD], llm=later).run("1 + 2?")) == "Three"

    assert len(gemini.requests) == 3


def test_whatever_changes_the_answer_changes_the_key(gemini, guard, llm, cache, tmp_path):
    def another(model=PRO, **settings):
        return QuotaAwareLLM(model, guard=guard, cache=cache, **settings)

    def picture(data):
        (path := tmp_path / "picture.png").write_bytes(data)
        return llm.chat([ChatMessage(blocks=[ImageBlock(path=path)])])

    calls = [
        lambda: llm.complete("Hello"),
        lambda: llm.complete("Hello!"),
        lambda: llm.chat([ChatMessage(role="system", content="Hello"), user("Hello")]),
        lambda: llm.chat([user("Hello"), user("Hello")]),
        lambda: llm.complete("Hello", generation_config={"seed": 1}),
        lambda: llm.chat_with_tools([ADD], "Hello"),
        lambda: llm.chat_with_tools([ADD], "Hello", tool_required=True),
        lambda: llm.structured_predict(create_model("A", n=(int, ...)), PromptTemplate("Hello")),
        lambda: llm.structured_predict(create_model("A", n=(str, ...)), PromptTemplate("Hello")),
        lambda: another(FLASH).complete("Hello"),
        lambda: another(temperature=0).complete("Hello"),
        lambda: another(system_prompt="Be brief.").predict(PromptTemplate("Hello")),
        lambda: another(http_options={"extra_body": {"labels": {"a": "b"}}}).complete("Hello"),
        lambda: picture(b"one"),
        lambda: picture(b"two"),
    ]
    for each in calls * 2:
        each()
    another(f"{PRO}@flex", api_key="another", http_options={"timeout": 60_000}).complete("Hello")

    assert len(gemini.requests) == len(calls)


def test_the_store_holds_no_prompt_and_no_key(gemini, guard, cache):
    QuotaAwareLLM(PRO, guard=guard, cache=cache, api_key="my-secret").complete("Confidential")
    stored = json.dumps(cache.to_dict())
    assert "simulated answer" in stored
    assert "my-secret" not in stored and "Confidential" not in stored


@pytest.mark.parametrize("method", ["complete", "acomplete"])
async def test_a_fallbacks_answer_is_served_only_while_the_call_would_go_there(
    gemini, llm, clock, method
):
    gemini.script(Failure("daily_quota"))
    answers = [*await collect(call(llm, method)), *await collect(call(llm, method))]
    clock.advance(DAY)
    answers += await collect(call(llm, method))

    seen = [(report(answer)["model"], report(answer)["attempts"]) for answer in answers]
    assert seen == [(FLASH, 2), (FLASH, 0), (PRO, 1)]


def test_a_batch_takes_any_cached_answer_and_says_whose(gemini, llm, cache, clock):
    gemini.script(Failure("daily_quota"))
    call(llm, "structured_predict")
    clock.advance(DAY)
    jobs = QuotaGuard.batch(clock=clock)

    with jobs.track() as events:
        call(QuotaAwareLLM(models=[PRO, FLASH], guard=jobs, cache=cache), "structured_predict")

    assert len(gemini.requests) == 2
    assert [(event.type, event.model) for event in events] == [("fallback", PRO), ("answer", FLASH)]
    assert (events[0].call, events[1].requests) == (events[1].call, 0)


@pytest.mark.parametrize("method", ["complete", "astream_complete"])
async def test_shrunk_empty_unfinished_and_malformed_answers_stay_out(gemini, llm, cache, method):
    gemini.script(*[Reply("")] * 3, Reply("Half", finish_reason=None), "{")
    await collect(call(llm, method))
    with pytest.raises(QuotaError) if "stream" in method else nullcontext():
        await collect(call(llm, method))
    await collect(call(llm, method, generation_config={"response_mime_type": "application/json"}))
    press(gemini, llm)
    *_, cut = await collect(call(llm, method, long_prompt()))

    assert report(cut)["shrunk"]
    assert entries(cache) == 0


def test_an_object_that_fails_its_schema_stays_out(gemini, llm, cache):
    gemini.script('{"name": "Oslo"}')
    list(call(llm, "stream_structured_predict"))
    assert entries(cache) == 0


def test_an_answer_survives_a_store_that_cannot_keep_it(gemini, guard, caplog):
    class Full(SimpleKVStore):
        def put(self, *_):
            raise OSError("No space left")

    assert QuotaAwareLLM(PRO, guard=guard, cache=Full()).predict(PROMPT, name="Oslo")
    assert "not cached: the store raised OSError" in caplog.text


def test_a_cache_of_another_kind_is_refused(gemini):
    with pytest.raises(TypeError, match="SimpleKVStore"):
        QuotaAwareLLM(PRO, cache="answers.json")


def test_a_cache_does_not_change_the_ingestion_caches_key(guard, llm):
    assert llm.to_dict() == QuotaAwareLLM(models=[PRO, FLASH], guard=guard).to_dict()


def test_a_cache_in_memory_warns_once_when_it_is_copied_to_workers(gemini, cache, caplog):
    llm = QuotaAwareLLM(PRO, cache=cache)
    embedding = QuotaAwareEmbedding(EMBEDDING, embeddings_cache=SimpleKVStore())
    for _ in range(2):
        pickle.dumps([llm, embedding, QuotaAwareLLM(PRO)])
    warnings = [message.split()[0] for message in caplog.messages if "num_workers" in message]
    assert warnings == ["cache", "embeddings_cache"]


@pytest.fixture
def loop():
    """LlamaIndex's sync methods run on the thread's loop, and leave their tasks on it."""
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    yield loop
    asyncio.set_event_loop(None)
    loop.close()


def extract(llm):
    nodes = [TextNode(text=f"Chapter {n}") for n in range(30)]
    return KeywordExtractor(llm=llm, show_progress=False).extract(nodes)


def test_an_extractor_finishes_the_next_day_and_buys_nothing_twice(
    gemini, guard, cache, clock, loop
):
    gemini.quotas[FLASH], gemini.latency = Quota(rpd=20), 0.05
    llm = QuotaAwareLLM(FLASH, guard=guard, cache=cache)

    with pytest.raises(QuotaError):
        extract(llm)
    assert entries(cache) == 20
    # LlamaIndex has left its other calls on the loop. They must end today, as a process would.
    while tasks := asyncio.all_tasks(loop):
        loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
    clock.advance(DAY)

    assert len(extract(llm)) == len(gemini.answered) == 30


def test_a_refusal_that_is_read_the_next_day_closes_nothing(gemini, guard, clock, loop):
    arrived, stopped = threading.Event(), threading.Event()

    def refuse_late(_):
        arrived.set()
        stopped.wait(10)
        gemini.reply = None
        return Failure("daily_quota")

    gemini.reply = refuse_late
    llm = QuotaAwareLLM(FLASH, guard=guard)
    stranded = loop.create_task(llm.acomplete("Yesterday"))
    loop.run_until_complete(asyncio.to_thread(arrived.wait, 10))
    stopped.set()
    clock.advance(DAY)
    loop.run_until_complete(asyncio.wait([stranded]))
    stranded.exception()

    assert llm.complete("Today").text
    assert wire(gemini)[0] == (FLASH, "daily_quota")


def test_keys_are_those_of_the_last_release(gemini, guard):
    llm = QuotaAwareLLM(PRO, guard=guard, cache=(store := SimpleKVStore()))
    llm.complete("Hello")
    llm.structured_predict(City, PROMPT, name="Oslo")
    keys = [key[:16] for key in store.get_all("gemini_quota_answers_1")]
    assert keys == ["bb989be47f5b30a7", "369515900959e26d"]
