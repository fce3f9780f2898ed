import asyncio
import pickle
import re
import threading

import pytest
from google.genai.errors import ClientError
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode
from llama_index.core.storage.kvstore import SimpleKVStore
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding

from gemini_quota import Kind, QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Quota
from tests.llamaindex.app import collect, vertex
from tests.names import EMBEDDING, wire

SMALL = {"output_dimensionality": 16}
DAY = 24 * 3_600

either = pytest.mark.parametrize(
    "method", ["get_text_embedding_batch", "aget_text_embedding_batch"]
)


class SlowStore(SimpleKVStore):
    """Like any store across a network, it lets other tasks run while it writes."""

    async def aput(self, *args, **kwargs):
        await asyncio.sleep(0.001)
        self.put(*args, **kwargs)


@pytest.fixture
def build(gemini, guard):
    return lambda **settings: QuotaAwareEmbedding(
        EMBEDDING, **{"guard": guard, "embedding_config": SMALL} | settings
    )


def chunks(count, words=0):
    return [f"Chunk {n} of {n * 7919}" + " word" * words for n in range(count)]


def embedded(gemini):
    return [text for request in gemini.answered for text in request.texts]


def expected(gemini, texts):
    gemini.quotas = {}
    model = GoogleGenAIEmbedding(EMBEDDING, embedding_config=SMALL, embed_batch_size=100)
    return model.get_text_embedding_batch(texts)


async def embed(model, method, texts, **kwargs):
    (vectors,) = await collect(getattr(model, method)(texts, **kwargs))
    return vectors


@pytest.mark.parametrize("use_async", [False, True])
def test_chunks_are_indexed_under_a_minute_limit_each_once(gemini, build, clock, use_async):
    gemini.quotas = {EMBEDDING: Quota(rpm=60)}
    texts = chunks(400)
    nodes = [TextNode(text=text) for text in texts]

    index = VectorStoreIndex(nodes, embed_model=build(embed_batch_size=10), use_async=use_async)

    assert sorted(embedded(gemini)) == sorted(texts)
    assert len(gemini.refused) <= 10
    assert clock.elapsed < 8 * 60
    assert [index.vector_store.get(node.node_id) for node in nodes] == expected(gemini, texts)


@pytest.mark.parametrize("prefix", ["get", "aget"])
@pytest.mark.parametrize(
    ("method", "argument", "task"),
    [
        ("query_embedding", "A question", "RETRIEVAL_QUERY"),
        ("text_embedding", "A text", "RETRIEVAL_DOCUMENT"),
        ("text_embedding_batch", ["One", "Two"], "RETRIEVAL_DOCUMENT"),
    ],
)
async def test_a_retry_sends_what_the_stock_model_sends(
    gemini, build, prefix, method, argument, task
):
    method = f"{prefix}_{method}"
    theirs = await embed(GoogleGenAIEmbedding(EMBEDDING, embedding_config=SMALL), method, argument)
    gemini.script(Failure("rate_limit"))

    assert await embed(build(), method, argument) == theirs

    first, refused, retried = gemini.requests
    assert first.body == refused.body == retried.body
    assert {entry["taskType"] for entry in retried.body["requests"]} == {task}


@either
async def test_no_texts_need_no_request(gemini, build, method):
    assert await embed(build(), method, []) == []
    assert gemini.requests == []


@either
async def test_a_batch_larger_than_the_api_takes_is_split(gemini, build, method):
    await embed(build(embed_batch_size=250), method, chunks(250))
    assert [len(request.texts) for request in gemini.requests] == [100, 100, 50]


@either
@pytest.mark.parametrize("quota", [Quota(rpm=15), Quota(tpm=1_500)], ids=["requests", "tokens"])
async def test_a_batch_too_large_for_the_limit_is_split(gemini, build, method, quota):
    gemini.quotas = {EMBEDDING: quota}
    texts = chunks(80, words=80)
    vectors = await embed(build(embed_batch_size=40), method, texts)
    assert sorted(embedded(gemini)) == sorted(texts)
    assert vectors == expected(gemini, texts)


async def test_batches_that_take_turns_at_the_limit_all_get_through(gemini, build):
    gemini.quotas = {EMBEDDING: Quota(rpm=100)}
    texts = chunks(600)
    await build(embed_batch_size=100).aget_text_embedding_batch(texts)
    assert sorted(embedded(gemini)) == sorted(texts)


def test_a_text_is_never_cut_under_a_spend_limit(gemini, build):
    gemini.script(Failure("spend_rate"))
    texts = chunks(2, words=8_000)
    build().get_text_embedding_batch(texts)
    assert embedded(gemini) == texts


@either
async def test_a_daily_quota_raises_with_the_leading_vectors(gemini, build, method):
    gemini.quotas = {EMBEDDING: Quota(rpd=30)}
    texts = chunks(200)

    with pytest.raises(QuotaError) as caught:
        await embed(build(num_workers=1), method, texts)

    assert caught.value.diagnosis.kind is Kind.DAILY_QUOTA
    assert len(gemini.refused) == 1
    assert caught.value.partial == expected(gemini, texts[:30])


@either
@pytest.mark.parametrize("cached", [0, 1], ids=["no cache", "cache"])
async def test_partial_includes_the_finished_half_of_a_split_batch(gemini, build, method, cached):
    texts = chunks(150)
    model = build(embed_batch_size=150, embeddings_cache=SimpleKVStore() if cached else None)
    model.get_text_embedding(texts[5])
    gemini.quotas = {EMBEDDING: Quota(rpd=120)}

    with pytest.raises(QuotaError) as caught:
        await embed(model, method, texts)

    assert caught.value.partial == expected(gemini, texts[: 100 + cached])


@pytest.mark.parametrize("use_async", [False, True])
@pytest.mark.parametrize("batch_size", [10, 150])
def test_a_rerun_with_a_cache_pays_only_for_what_is_missing(
    gemini, build, clock, use_async, batch_size
):
    gemini.quotas = {EMBEDDING: Quota(rpd=280)}
    model = build(embeddings_cache=SlowStore(), embed_batch_size=batch_size)
    texts = chunks(400)
    nodes = [TextNode(text=text) for text in texts]

    with pytest.raises(QuotaError):
        VectorStoreIndex(nodes, embed_model=model, use_async=use_async)
    clock.advance(DAY)
    index = VectorStoreIndex(nodes, embed_model=model, use_async=use_async)

    assert sorted(embedded(gemini)) == sorted(texts)
    assert [index.vector_store.get(node.node_id) for node in nodes] == expected(gemini, texts)


@either
async def test_an_error_with_no_remedy_is_unchanged_and_stops_the_rest(gemini, build, method):
    tasks = asyncio.all_tasks()
    gemini.script(*[Failure("auth")] * 4)
    with pytest.raises(ClientError):
        await embed(build(), method, chunks(500))
    assert len(gemini.requests) <= 4
    assert asyncio.all_tasks() == tasks


async def test_cancelling_stops_every_batch(gemini, build):
    waiting, tasks = threading.Event(), asyncio.all_tasks()
    guard = QuotaGuard(on_event=lambda event: event.type == "wait" and waiting.set())
    gemini.script(*[Failure("rate_limit", retry_after=100)] * 4)
    job = asyncio.create_task(build(guard=guard).aget_text_embedding_batch(chunks(500)))

    await asyncio.to_thread(waiting.wait)
    job.cancel()
    await asyncio.wait([job])

    assert gemini.answered == []
    assert asyncio.all_tasks() == tasks


@either
async def test_a_progress_bar_counts_the_texts_on_request(build, capsys, method):
    await embed(build(), method, chunks(25))
    assert capsys.readouterr().err == ""
    await embed(build(), method, chunks(25), show_progress=True)
    bar = capsys.readouterr().err
    assert "Generating embeddings" in bar and "25/25" in bar


@either
async def test_a_configured_model_is_unchanged_and_does_not_retry(gemini, clock, method):
    retries = {"retry_options": {"attempts": 5, "initial_delay": 0.01}}
    model = GoogleGenAIEmbedding(EMBEDDING, api_key="its-own", retries=5, http_options=retries)
    before = dict(vars(model))
    gemini.outage(EMBEDDING)

    with pytest.raises(QuotaError):
        wrapper = QuotaAwareEmbedding(model, guard=QuotaGuard(max_wait=0, clock=clock))
        await embed(wrapper, method, ["A text"])

    assert wire(gemini) == [(EMBEDDING, "overloaded")]
    assert gemini.requests[0].key == "its-own"
    assert vars(model) == before


def test_a_setting_changed_after_construction_is_used(build):
    model = build()
    model.embedding_config = {"output_dimensionality": 4}
    assert len(model.get_query_embedding("A question")) == 4


@pytest.mark.parametrize("method", ["get_text_embedding_batch", "aget_text_embedding_batch"])
@pytest.mark.parametrize("model", ["text-embedding-005", EMBEDDING])
async def test_a_batch_that_vertex_rejects_is_split_and_the_size_remembered(
    gemini, guard, method, model
):
    gemini.strict = True
    texts = [f"Text {n}. " + "word " * 1_200 for n in range(20)]
    embedding = QuotaAwareEmbedding(
        model, guard=guard, embed_batch_size=20, vertexai_config=vertex()
    )

    (vectors,) = await collect(getattr(embedding, method)(texts))
    refused = len(gemini.refused)
    await collect(getattr(embedding, method)(texts))

    assert len(gemini.refused) == refused <= 1
    assert vectors == [embedding.get_text_embedding(text) for text in texts]


@pytest.mark.parametrize("kind", ["daily_quota", "zero_quota", "overloaded"])
def test_its_error_advises_no_other_model(gemini, guard, kind):
    gemini.outage(EMBEDDING, 10**6, kind)
    with pytest.raises(QuotaError) as caught:
        QuotaAwareEmbedding(EMBEDDING, guard=guard).get_text_embedding("Hello")
    assert not re.search(r"fall ?back|models=|another model", str(caught.value))


@pytest.mark.parametrize("method", ["get_text_embedding_batch", "aget_text_embedding_batch"])
async def test_its_cost_is_reported(gemini, guard, method):
    texts = [f"Text {n}. " + "word " * 200 for n in range(25)]
    with guard.track() as events:
        await collect(getattr(QuotaAwareEmbedding(EMBEDDING, guard=guard), method)(texts))
    assert sum(event.cost for event in events) == pytest.approx(gemini.bill, rel=0.01)


async def test_the_cache_tells_models_settings_and_queries_apart(gemini, guard):
    cache, text = SimpleKVStore(), "The ferry leaves at nine."
    cache.put(text, {"stored by the stock model": [1.0]}, "embeddings")
    models = [
        QuotaAwareEmbedding(name, guard=guard, embeddings_cache=cache, embedding_config=config)
        for name, config in [
            (EMBEDDING, {"output_dimensionality": 8}),
            (EMBEDDING, {"output_dimensionality": 16}),
            ("gemini-embedding-001", {"output_dimensionality": 8}),
        ]
    ]
    for model, length in zip(models, [8, 16, 8], strict=True):
        vectors = [
            model.get_text_embedding(text),
            model.get_query_embedding(text),
            await model.aget_text_embedding(text),
            await model.aget_query_embedding(text),
            *model.get_text_embedding_batch([text]),
            *await model.aget_text_embedding_batch([text]),
        ]
        assert set(map(len, vectors)) == {length}
    assert len(gemini.requests) == 2 * len(models)


@pytest.mark.parametrize(("settings", "seconds"), [({}, "300"), ({"timeout": 60}, "60")])
def test_the_timeout_keyword_is_sent_and_the_stock_default_is_not(gemini, settings, seconds):
    model = pickle.loads(pickle.dumps(QuotaAwareEmbedding(EMBEDDING, **settings)))
    model.get_query_embedding("When?")
    assert gemini.requests[0].headers["x-server-timeout"] == seconds
