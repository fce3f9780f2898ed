import re
from contextlib import suppress

import pytest
from langchain_classic.embeddings import CacheBackedEmbeddings
from langchain_core.stores import InMemoryByteStore
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_google_genai import GoogleGenerativeAIEmbeddings

from gemini_quota import QuotaError
from gemini_quota.testing import Failure, Quota
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.langchain.parts import VERTEX
from tests.names import EMBEDDING, wire

SMALL = {"model": EMBEDDING, "output_dimensionality": 16}
DAY = 24 * 3600


def chunks(count, words=1):
    return [f"chunk {n}" + f" word{n}" * words for n in range(count)]


def embedded(gemini):
    return [text for request in gemini.answered for text in request.texts]


@pytest.fixture
def embeddings(gemini, guard):
    return QuotaAwareEmbeddings(guard=guard, **SMALL)


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_index_is_built_under_a_minute_limit_with_each_chunk_embedded_once(
    gemini, embeddings, asynchronous
):
    texts, store = chunks(700), InMemoryVectorStore(embeddings)
    gemini.quotas[EMBEDDING] = Quota(rpm=300)
    ids = await store.aadd_texts(texts) if asynchronous else store.add_texts(texts)
    assert embedded(gemini) == texts
    assert 1 <= len(gemini.refused) <= 4

    gemini.quotas.clear()
    expected = GoogleGenerativeAIEmbeddings(**SMALL).embed_documents(texts[::37])
    assert [store.store[id]["vector"] for id in ids[::37]] == expected
    assert len(store.store) == 700


@pytest.mark.parametrize("quota", [Quota(rpm=30), Quota(tpm=200)], ids=["requests", "tokens"])
def test_batch_larger_than_the_limit_is_split(gemini, embeddings, quota):
    gemini.quotas[EMBEDDING] = quota
    assert len(embeddings.embed_documents(chunks(150))) == 150
    assert embedded(gemini) == chunks(150)


def test_text_larger_than_the_limit_is_never_cut(gemini, embeddings):
    gemini.quotas[EMBEDDING] = Quota(tpm=200)
    texts = [*chunks(2), "word " * 500]
    with pytest.raises(QuotaError, match="larger than its minute limit") as raised:
        embeddings.embed_documents(texts)
    assert len(raised.value.partial) == 2
    assert {text for request in gemini.requests for text in request.texts} == set(texts)


async def test_daily_quota_hands_over_the_finished_vectors(gemini, embeddings):
    gemini.quotas[EMBEDDING] = Quota(rpd=250)
    with pytest.raises(QuotaError) as raised:
        await embeddings.aembed_documents(chunks(500))
    assert wire(gemini) == [(EMBEDDING, None), (EMBEDDING, None), (EMBEDDING, "daily_quota")]
    other_project = GoogleGenerativeAIEmbeddings(api_key="other", **SMALL)
    assert raised.value.partial == other_project.embed_documents(chunks(200))


def cached(embeddings, store, **options):
    return CacheBackedEmbeddings.from_bytes_store(
        embeddings, store, key_encoder="sha256", **options
    )


@pytest.mark.parametrize(("words", "batch_size"), [(1, 100), (200, 20)])
def test_rerun_pays_only_for_what_is_missing_if_a_cache_batch_is_one_request(
    gemini, embeddings, clock, words, batch_size
):
    texts, store = chunks(300, words), InMemoryByteStore()
    gemini.quotas[EMBEDDING] = Quota(rpd=250)
    with pytest.raises(QuotaError):
        cached(embeddings, store, batch_size=batch_size).embed_documents(texts)
    clock.advance(DAY)
    assert len(cached(embeddings, store, batch_size=batch_size).embed_documents(texts)) == 300
    assert embedded(gemini) == texts


def test_rerun_pays_only_for_what_is_missing_if_the_partial_vectors_are_saved(
    gemini, embeddings, clock
):
    texts, vectors = chunks(300, words=200), None
    gemini.quotas[EMBEDDING] = Quota(rpd=130)
    cache = cached(embeddings, InMemoryByteStore())
    saved = cache.document_embedding_store
    for _ in range(3):
        try:
            vectors = cache.embed_documents(texts)
        except QuotaError as error:
            missing = [t for t, vector in zip(texts, saved.mget(texts), strict=True) if not vector]
            saved.mset(list(zip(missing, error.partial, strict=False)))
            clock.advance(DAY)
    assert embedded(gemini) == texts
    gemini.quotas.clear()
    assert vectors[::7] == GoogleGenerativeAIEmbeddings(**SMALL).embed_documents(texts[::7])


@pytest.mark.parametrize("settings", [{}, {"task_type": "clustering"}])
async def test_requests_are_the_stock_models(gemini, guard, settings):
    model = GoogleGenerativeAIEmbeddings(**SMALL, **settings)
    bodies = []
    for each in model, QuotaAwareEmbeddings(model=model, guard=guard):
        each.embed_documents(chunks(60, words=200))
        each.embed_documents(chunks(2), batch_size=1, titles=["One", "Two"])
        await each.aembed_documents(chunks(2), task_type="classification")
        each.embed_query("When?", output_dimensionality=4)
        await each.aembed_query("When?")
        assert each.embed_documents([]) == []
        bodies.append([request.body for request in gemini.requests])
        gemini.requests.clear()
    assert bodies[1] == bodies[0]


async def test_query_is_retried_one_request_at_a_time(gemini, embeddings):
    gemini.script(Failure("rate_limit", retry_after=5), None, Failure("overloaded"))
    assert embeddings.embed_query("When?") == await embeddings.aembed_query("When?")
    assert [kind for _, kind in wire(gemini)] == ["rate_limit", None, "overloaded", None]


@pytest.mark.parametrize("shown", [False, True])
def test_progress_bar_counts_finished_texts_on_request(gemini, guard, capsys, shown):
    gemini.quotas[EMBEDDING] = Quota(rpd=200)
    with suppress(QuotaError):
        QuotaAwareEmbeddings(guard=guard, show_progress=shown, **SMALL).embed_documents(chunks(250))
    assert ("200/250" in capsys.readouterr().err) == shown


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ({"fallbacks": ["gemini-embedding-001"]}, "cannot share an index"),
        ({"max_wait": 5}, "option of the guard"),
        ({"output_dimensionalty": 8}, "Did you mean output_dimensionality"),
        ({"show_progress_bar": True}, "Did you mean show_progress"),
    ],
)
def test_bad_configuration_names_the_fix(gemini, arguments, fix):
    with pytest.raises(TypeError, match=fix):
        QuotaAwareEmbeddings(model=EMBEDDING, **arguments)


def on_vertex(model, guard):
    return QuotaAwareEmbeddings(model=model, guard=guard, output_dimensionality=4, **VERTEX)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize(
    ("model", "texts"),
    [
        (EMBEDDING, chunks(6)),
        ("gemini-embedding-001", chunks(6)),
        # The stock model counts words, and so takes these for small.
        ("text-embedding-005", [f"{n}" + "x" * 7_000 for n in range(30)]),
    ],
    ids=["one text in the SDK", "one text", "tokens"],
)
async def test_batch_that_vertex_rejects_is_split_and_the_size_remembered(
    gemini, guard, model, texts, asynchronous
):
    gemini.strict = True
    for _ in range(2):
        gemini.requests.clear()
        embeddings = on_vertex(model, guard)
        vectors = (
            await embeddings.aembed_documents(texts)
            if asynchronous
            else embeddings.embed_documents(texts)
        )
        assert (len(vectors), embedded(gemini)) == (len(texts), texts)
    assert gemini.refused == []


@pytest.mark.parametrize("kind", ["daily_quota", "overloaded", "zero_quota", "unknown_429"])
def test_error_advises_no_fallback(gemini, embeddings, kind):
    gemini.outage(EMBEDDING, kind=kind)
    with pytest.raises(QuotaError) as raised:
        embeddings.embed_query("When?")
    assert not re.search("fall ?back|another model|other model", str(raised.value))
