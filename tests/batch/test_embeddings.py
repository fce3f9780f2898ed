"""Embeddings on the batch tier."""

import pytest
from google import genai

from gemini_quota import QuotaError
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.batch.rows import sizes
from tests.frameworks import HAS_LLAMAINDEX

MODEL = "gemini-embedding-001"
TEXTS = [f"word{number} shared" for number in range(230)]
SMALL = {"output_dimensionality": 16}


def langchain(model, guard, texts):
    return QuotaAwareEmbeddings(model=model, guard=guard, **SMALL).embed_documents(texts)


def bare(model, guard, texts):
    client = quota_aware(genai.Client(), guard=guard)
    response = client.models.embed_content(model=model, contents=texts, config=SMALL)
    return [embedding.values for embedding in response.embeddings]


def llamaindex(model, guard, texts):
    from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding

    embedding = QuotaAwareEmbedding(model, guard=guard, embedding_config=SMALL)
    return embedding.get_text_embedding_batch(texts)


@pytest.fixture(autouse=True)
def quick_jobs(gemini):
    gemini.reply, gemini.batch.seconds = None, 0


@pytest.mark.parametrize("embed", [langchain, bare, *[llamaindex] * HAS_LLAMAINDEX])
def test_a_list_is_one_job_and_only_a_failed_text_is_sent_again(gemini, guard, embed):
    gemini.script(None, Failure("overloaded"))
    with guard.track() as events:
        vectors = embed(f"{MODEL}@batch", guard, TEXTS)
    on_batch = gemini.bill

    assert (sizes(gemini), gemini.batch.files) == ([230, 1], [])
    assert vectors == embed(MODEL, guard, TEXTS)
    assert on_batch == pytest.approx((gemini.bill - on_batch) / 2)
    assert sum(event.cost or 0 for event in events) == pytest.approx(on_batch, rel=0.3)


def test_the_texts_beside_an_invalid_one_are_not_bought_again(gemini, guard):
    gemini.script(*[None] * 150, Failure("bad_request"))
    with pytest.raises(Exception, match="invalid argument"):
        langchain(f"{MODEL}@batch", guard, TEXTS)

    assert len(langchain(f"{MODEL}@batch", guard, TEXTS)) == 230
    assert sizes(gemini) == [230, 1]


def test_a_free_key_is_told_so_without_splitting_the_list(gemini, guard):
    gemini.batch.paid = False
    with pytest.raises(QuotaError, match="only for paid projects") as raised:
        langchain(f"{MODEL}@batch", guard, TEXTS)

    assert (raised.value.partial, len(gemini.refused), gemini.batch.files) == ([], 1, [])
