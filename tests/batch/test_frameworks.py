"""Every way of calling a model works unchanged on the batch tier."""

import asyncio
import inspect
import threading

import pytest
from google import genai
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_google_genai import ChatGoogleGenerativeAI

import gemini_quota.genai
from gemini_quota._batch import together
from langchain_gemini_quota import QuotaAwareChatModel, quota_aware
from tests.batch.rows import ANSWERS, BATCH, FLASH, ROWS, sizes, texts, tiers
from tests.frameworks import HAS_LLAMAINDEX, INSTALLED, City, Genai

PROMPT = ChatPromptTemplate.from_template("{text}")
MANY = [f"row {number}" for number in range(40)]
"""More than LangChain's pool has threads on any machine."""


@pytest.mark.parametrize("framework", [*INSTALLED, Genai])
async def test_every_call_path_is_answered_from_a_job(gemini, guard, framework):
    gemini.reply, gemini.batch.seconds = None, 0
    app = framework(guard, [BATCH])
    paths = ["invoke", "batch", "stream", "structured", "tools"]
    calls = [asyncio.to_thread(getattr(app, path), "Hello") for path in paths]
    answers = await asyncio.gather(*calls, *(getattr(app, f"a{path}")("Hello") for path in paths))

    text = f"A simulated answer from {FLASH}."
    assert answers == [text, text, text, answers[3], "weather"] * 2
    assert isinstance(answers[3], City)
    assert [request.served_tier for request in gemini.answered] == ["batch"] * 10


def test_rows_share_one_job_and_cost_half(gemini, guard, llm):
    answers = llm.batch(ROWS)
    on_batch = gemini.bill
    QuotaAwareChatModel(model=FLASH, guard=guard).batch(ROWS)

    assert (texts(answers), tiers(answers), sizes(gemini)) == (ANSWERS, {"batch"}, [12])
    assert on_batch == pytest.approx((gemini.bill - on_batch) / 2)
    reported = sum(answer.response_metadata["gemini_quota"]["cost"] for answer in answers)
    assert reported == pytest.approx(on_batch, rel=0.001)


def test_a_row_is_the_request_that_the_standard_tier_would_get(gemini, guard):
    for model in BATCH, FLASH:
        llm = QuotaAwareChatModel(model=model, guard=guard, temperature=0.2)
        llm.bind_tools([City]).invoke([("system", "Be brief."), ("user", "Hello")])

    row, request = gemini.answered
    assert row.body == request.body


@pytest.mark.parametrize(
    "chain",
    [
        lambda llm, _: PROMPT | llm | StrOutputParser(),
        lambda llm, _: PROMPT | llm.with_structured_output(City),
        lambda llm, _: PROMPT | llm.with_structured_output(City, include_raw=True),
        lambda llm, _: PROMPT | llm.bind_tools([City]).with_retry(),
        lambda llm, _: (PROMPT | llm).with_retry().with_fallbacks([PROMPT | llm]),
        lambda _, guard: quota_aware(
            {"a": PROMPT | ChatGoogleGenerativeAI(model=BATCH)} | PROMPT.from_template("{a}"),
            guard=guard,
        ),
    ],
    ids=["parser", "structured", "raw", "retry", "fallbacks", "quota_aware"],
)
def test_a_chains_batch_is_one_job_without_a_thread_for_each_row(gemini, guard, llm, chain):
    threads = []
    gemini.reply = lambda _: threads.append(threading.active_count())
    gemini.batch.seconds = 0

    assert len(chain(llm, guard).batch([{"text": row} for row in MANY])) == len(MANY)
    assert sizes(gemini) == [len(MANY)]
    assert max(threads) < len(MANY)


def test_each_step_of_a_chain_is_a_job_and_callbacks_hear_of_every_row(gemini, llm):
    class Listener(BaseCallbackHandler):
        def on_llm_end(self, response, **_):
            heard.append(response.generations[0][0].text)

    heard = []
    chain = PROMPT | llm | (lambda message: f"again {message.text}") | llm
    answers = chain.batch([{"text": row} for row in ROWS], {"callbacks": [Listener()]})

    assert texts(answers) == [f"AGAIN {answer}" for answer in ANSWERS]
    assert sizes(gemini) == [12, 12]
    assert sorted(heard) == sorted(ANSWERS + texts(answers))


@pytest.mark.parametrize("method", ["batch_as_completed", "abatch_as_completed"])
async def test_rows_come_with_their_positions_as_they_complete(gemini, llm, method):
    pairs = getattr(llm, method)(MANY)
    pairs = [pair async for pair in pairs] if inspect.isasyncgen(pairs) else list(pairs)

    assert {at: answer.text for at, answer in pairs} == {i: r.upper() for i, r in enumerate(MANY)}
    assert sizes(gemini) == [len(MANY)]


def test_rows_beyond_the_limit_on_waiting_calls_go_in_further_rounds(gemini, llm, monkeypatch):
    monkeypatch.setattr(together, "MOST_AT_ONCE", 5)
    assert texts(llm.batch(ROWS)) == ANSWERS
    assert sizes(gemini) == [5, 5, 2]


def test_a_limit_on_workers_is_obeyed_and_pointed_out(gemini, guard, caplog):
    gemini.batch.seconds = 0
    llm = QuotaAwareChatModel(model="gemini-3.5-flash@batch", guard=guard)
    assert texts(llm.batch(ROWS, {"max_concurrency": 4})) == ANSWERS
    assert sizes(gemini) == [4, 4, 4]
    assert "hold only 4 of your calls" in caplog.text


async def test_a_sync_call_that_blocks_the_loop_does_not_wait_for_its_tasks(gemini, llm, clock):
    gemini.batch.seconds = 0
    waiting = asyncio.ensure_future(llm.ainvoke("first"))
    await asyncio.sleep(0.01)
    # The blocked task would keep a virtual clock from moving by itself.
    stop = threading.Event()
    ticker = threading.Thread(
        target=lambda: [clock.advance(1) for _ in iter(lambda: stop.wait(0.01), True)]
    )
    ticker.start()
    try:
        assert llm.invoke("second").text == "SECOND"
    finally:
        stop.set()
    assert (await waiting).text == "FIRST"


def test_a_stream_is_one_chunk(gemini, guard):
    client = gemini_quota.genai.quota_aware(genai.Client(), guard=guard)
    (chunk,) = client.models.generate_content_stream(model=BATCH, contents="a long answer")
    assert chunk.text == "A LONG ANSWER"
    assert gemini_quota.genai.report_of(chunk)["tier"] == "batch"


def test_a_tracers_patch_does_not_take_a_row_to_the_standard_tier(gemini, guard):
    stock = ChatGoogleGenerativeAI(model=BATCH)
    stock.client.models.generate_content = stock.client.models.generate_content
    QuotaAwareChatModel(model=stock, guard=guard).invoke("Hello")
    assert [request.served_tier for request in gemini.answered] == ["batch"]


@pytest.mark.skipif(not HAS_LLAMAINDEX, reason="LlamaIndex is not installed")
async def test_an_ingestion_pipelines_extractor_makes_one_job(gemini, guard):
    from llama_index.core.extractors import KeywordExtractor
    from llama_index.core.ingestion import IngestionPipeline
    from llama_index.core.schema import TextNode
    from llama_index.llms.gemini_quota import QuotaAwareLLM

    llm = QuotaAwareLLM(model=BATCH, guard=guard)
    extractor = KeywordExtractor(llm=llm, num_workers=10_000, show_progress=False)
    pipeline = IngestionPipeline(transformations=[extractor])
    nodes = await pipeline.arun(nodes=[TextNode(text=row) for row in ROWS])

    assert all(node.text.upper() in node.metadata["excerpt_keywords"] for node in nodes)
    assert sizes(gemini) == [12]


def test_vertex_is_refused_before_any_request(gemini, guard):
    llm = QuotaAwareChatModel(models=[BATCH, FLASH], guard=guard, vertexai=True)
    with pytest.raises(ValueError, match=f'on Vertex AI.*Write "{FLASH}"'):
        llm.invoke("Hello")
    assert not gemini.requests
