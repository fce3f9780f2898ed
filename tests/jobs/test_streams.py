"""A stream keeps the blocks in which it was created, wherever and whenever it is read."""

import contextvars
import inspect
from contextlib import ExitStack

import pytest
from google import genai
from langchain.chat_models import init_chat_model
from langchain_classic.chains import LLMChain
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import PromptTemplate as Template
from langchain_core.runnables import ConfigurableField
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota._values.tenant import tenant_digest
from gemini_quota.genai import quota_aware as guarded_client
from langchain_gemini_quota import quota_aware
from tests.frameworks import HAS_LLAMAINDEX, City, LangChain, LlamaIndex, weather
from tests.names import FLASH, PRO

if HAS_LLAMAINDEX:
    from llama_index.core import Document, SummaryIndex
    from llama_index.core.chat_engine import ContextChatEngine, SimpleChatEngine
    from llama_index.core.llms import ChatMessage
    from llama_index.core.prompts import PromptTemplate
    from llama_index.core.storage.kvstore import SimpleKVStore

ACME = tenant_digest("acme")
PROMPT = Template.from_template("Say {text}")


async def read(stream):
    return [each async for each in stream] if hasattr(stream, "__aiter__") else list(stream)


@pytest.fixture
def keeps_its_blocks(gemini, guard, events):
    async def check(create):
        with guard.options(tenant="acme"), guard.job() as own, guard.track("a"):
            stream = create()
            stream = await stream if inspect.iscoroutine(stream) else stream
        with guard.options(tenant="bolt"), guard.job() as readers, guard.track("b"):
            assert await read(stream)
        assert [(event.tenant, event.label) for event in events] == [(ACME, "a")]
        assert (own.done, readers.done) == (1, 0)

    return check


RUNNABLES = {
    "model": lambda llm, _: llm,
    "model that does not stream": lambda llm, _: llm.model_copy(update={"disable_streaming": True}),
    "tools": lambda llm, _: llm.bind_tools([weather]),
    "structured": lambda llm, _: llm.with_structured_output(City, include_raw=True),
    "parser": lambda llm, _: llm | StrOutputParser(),
    "retry": lambda llm, _: llm.with_retry(),
    "fallbacks": lambda llm, _: llm.with_fallbacks([LangChain.stock(PRO)]),
    "fields": lambda llm, _: llm.configurable_fields(temperature=ConfigurableField("heat")),
    "alternatives": lambda llm, _: llm.configurable_alternatives(ConfigurableField("llm"), b=llm),
    "wrapped chain": lambda llm, _: quota_aware(PROMPT | llm),
    "wrapped stock": lambda _, guard: quota_aware(PROMPT | LangChain.stock(FLASH), guard=guard),
    "classic chain": lambda llm, _: quota_aware(LLMChain(llm=llm, prompt=PROMPT)),
    "text model": lambda _, guard: quota_aware(GoogleGenerativeAI(model=FLASH), guard=guard),
    "init model": lambda _, guard: quota_aware(
        init_chat_model(f"google_genai:{FLASH}", configurable_fields=["temperature"]), guard=guard
    ),
}


@pytest.mark.filterwarnings("ignore:The class `LLMChain`")
@pytest.mark.parametrize("method", ["stream", "astream", "astream_events"])
@pytest.mark.parametrize("kind", RUNNABLES)
async def test_langchains_runnables(keeps_its_blocks, guard, kind, method):
    runnable = RUNNABLES[kind](LangChain(guard, [FLASH]).llm, guard)
    await keeps_its_blocks(lambda: getattr(runnable, method)("Hello"))


async def one(item):
    yield item


OTHER_STREAMS = {
    "transform": lambda llm: llm.transform(iter(["Hello"])),
    "atransform": lambda llm: llm.atransform(one("Hello")),
    "astream_log": lambda llm: llm.astream_log("Hello"),
    "events v3": lambda llm: llm.stream_events("Hello", version="v3").text,
    "async events v3": lambda llm: llm.astream_events("Hello", version="v3"),
    "batch_as_completed": lambda llm: llm.batch_as_completed(["Hello"]),
    "abatch_as_completed": lambda llm: llm.abatch_as_completed(["Hello"]),
    "map": lambda llm: llm.map().stream(["Hello"]),
}


@pytest.mark.filterwarnings("ignore:.*astream_log")
@pytest.mark.parametrize("kind", ["model", "tools"])
@pytest.mark.parametrize("way", OTHER_STREAMS)
async def test_langchains_other_streams(keeps_its_blocks, guard, kind, way):
    runnable = RUNNABLES[kind](LangChain(guard, [FLASH]).llm, guard)
    await keeps_its_blocks(lambda: OTHER_STREAMS[way](runnable))


@pytest.mark.skipif(not HAS_LLAMAINDEX, reason="needs LlamaIndex")
@pytest.mark.parametrize("a", ["", "a"], ids=["sync", "async"])
class TestLlamaIndex:
    @pytest.mark.parametrize("cached", [False, True])
    @pytest.mark.parametrize("method", ["stream", "stream_chat", "stream_complete"])
    async def test_text(self, keeps_its_blocks, guard, a, method, cached):
        llm = LlamaIndex(guard, [FLASH], cache=SimpleKVStore() if cached else None).llm
        asked = {"stream": PromptTemplate("Hello"), "stream_chat": [ChatMessage("Hello")]}
        await keeps_its_blocks(lambda: getattr(llm, a + method)(asked.get(method, "Hello")))

    @pytest.mark.parametrize("mode", ["default", "function", "llm"])
    @pytest.mark.parametrize("as_llm", [False, True])
    async def test_structured(self, keeps_its_blocks, gemini, guard, a, mode, as_llm):
        if mode == "llm":
            gemini.script('{"name": "Oslo"}')
        llm = LlamaIndex(guard, [FLASH], pydantic_program_mode=mode).llm
        chat = getattr(llm.as_structured_llm(City), f"{a}stream_chat")
        predict = getattr(llm, f"{a}stream_structured_predict")
        await keeps_its_blocks(
            lambda: chat([ChatMessage("Hi")]) if as_llm else predict(City, PromptTemplate("Hi"))
        )

    @pytest.mark.parametrize("kind", ["query", "chat", "chat with context"])
    async def test_engines(self, keeps_its_blocks, guard, a, kind):
        llm, index = LlamaIndex(guard, [FLASH]).llm, SummaryIndex([Document(text="Oslo")])
        engine = index.as_query_engine(llm=llm, streaming=True)
        if kind == "chat":
            engine = SimpleChatEngine.from_defaults(llm=llm)
        if kind == "chat with context":
            engine = ContextChatEngine.from_defaults(index.as_retriever(), llm=llm)
        ask = getattr(engine, a + ("query" if kind == "query" else "stream_chat"))

        async def create():
            return (await ask("Where?")).async_response_gen() if a else ask("Where?").response_gen

        await keeps_its_blocks(create)


CLIENT_STREAMS = {
    "models": lambda client: client.models.generate_content_stream(model=FLASH, contents="Hello"),
    "chats": lambda client: client.chats.create(model=FLASH).send_message_stream("Hello"),
    "interactions": lambda client: client.interactions.create(model=FLASH, input="Hi", stream=True),
}


@pytest.mark.parametrize("aio", [False, True])
@pytest.mark.parametrize("way", CLIENT_STREAMS)
async def test_the_bare_clients_streams(keeps_its_blocks, guard, way, aio):
    client = guarded_client(genai.Client(), guard=guard)
    await keeps_its_blocks(lambda: CLIENT_STREAMS[way](client.aio if aio else client))


def test_a_stream_that_was_created_in_no_block_is_not_its_readers(framework, gemini, guard, events):
    stream = framework(guard, [FLASH]).chunks("Hello")
    with guard.options(tenant="bolt"):
        list(stream)
    assert [event.tenant for event in events] == [None]


def test_a_stream_lends_its_blocks_to_nobody(framework, gemini, guard, events):
    app = framework(guard, [FLASH])
    with guard.options(tenant="acme"):
        stream = app.chunks("Hello")
        next(stream)
        with guard.options(tenant=None):
            next(stream)
            app.ask()
    list(stream)
    assert [event.tenant for event in events] == [None, ACME]


def test_a_stream_outlasts_a_block_that_ends_in_another_context(framework, gemini, guard, events):
    """So ends the block of a FastAPI dependency that does not wait for the response."""
    block = ExitStack()
    block.enter_context(guard.options(tenant="acme"))
    stream = framework(guard, [FLASH]).chunks("Hello")
    contextvars.copy_context().run(block.close)
    list(stream)
    assert [event.tenant for event in events] == [ACME]


def test_a_stream_that_outlives_its_job_is_kept_and_replayed(app, gemini, guard, tmp_path):
    for _ in range(2):
        with guard.job(resume=tmp_path / "job.db"):
            stream = app.chunks("Hello")
        assert list(stream)
    assert len(gemini.requests) == 1
