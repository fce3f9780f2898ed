"""In every integration, each text gets a sound vector or the call raises, and all is billed."""

import io
import math
import wave

import pytest
from google import genai
from google.genai.types import Content, Part

from gemini_quota import QuotaError
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Reply
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.frameworks import HAS_LLAMAINDEX
from tests.names import EMBEDDING

SMALL = {"output_dimensionality": 8}
TEXTS = [f"Text number {n}, 3.14159 & 2.71828" for n in range(103)]
FAULTS = {
    "too few": lambda vectors: vectors[:-1],
    "none": lambda vectors: [],
    "empty": lambda vectors: [[], *vectors[1:]],
    "null": lambda vectors: [None, *vectors[1:]],
    "not a number": lambda vectors: [[math.nan] * 8, *vectors[1:]],
    "short": lambda vectors: [[1.0], *vectors[1:]],
}


def bare(guard):
    models = quota_aware(genai.Client(), guard=guard).models

    def embed(texts):
        contents = [Content(parts=[Part(text=text)]) for text in texts]
        response = models.embed_content(model=EMBEDDING, contents=contents, config=SMALL)
        return [embedding.values for embedding in response.embeddings]

    return embed


def langchain(guard):
    return QuotaAwareEmbeddings(model=EMBEDDING, guard=guard, **SMALL).embed_documents


def llamaindex(guard):
    from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding

    settings = {"embedding_config": SMALL, "embed_batch_size": 100}
    return QuotaAwareEmbedding(EMBEDDING, guard=guard, **settings).get_text_embedding_batch


@pytest.fixture(params=[bare, langchain, *[llamaindex] * HAS_LLAMAINDEX])
def embed(request, gemini, guard):
    return request.param(guard)


def test_a_faulty_reply_is_asked_for_again(embed, gemini):
    right = embed(TEXTS[:3])
    for fault in FAULTS.values():
        gemini.script(Reply(vectors=fault))
        assert embed(TEXTS[:3]) == right
    assert len(gemini.requests) == 1 + 2 * len(FAULTS)


def test_a_third_faulty_reply_raises_with_the_vectors_before_it(embed, gemini, guard):
    gemini.script(Reply(vectors=list), *[Reply(vectors=FAULTS["too few"])] * 3)
    with guard.track() as events, pytest.raises(QuotaError, match="sound vector") as raised:
        embed(TEXTS)
    assert (len(raised.value.partial), raised.value.attempts) == (100, 3)
    assert events[-1].type == "failure"
    assert sum(event.cost or 0 for event in events) == pytest.approx(gemini.bill)


def test_the_cost_follows_the_reported_usage(embed, gemini, guard):
    gemini.script(Reply(vectors=list, usage={"promptTokenCount": 5_000}))
    with guard.track() as events:
        embed(TEXTS[:3])
    assert events[-1].cost == pytest.approx(5_000 * 0.2e-6)


@pytest.mark.parametrize("usage", [{}, {"promptTokensDetails": []}], ids=["details", "total"])
def test_media_is_priced_as_media(gemini, guard, usage):
    with wave.open(sound := io.BytesIO(), "wb") as file:
        file.setparams((1, 1, 1_000, 0, "NONE", ""))
        file.writeframes(bytes(60_000))
    gemini.strict = True
    gemini.script(Reply(vectors=list, usage=usage))
    part = Part.from_bytes(data=sound.getvalue(), mime_type="audio/wav")
    client = quota_aware(genai.Client(), guard=guard)
    response = client.models.embed_content(model=EMBEDDING, contents=part)
    assert report_of(response)["cost"] == pytest.approx(gemini.bill, rel=0.01)
    assert gemini.bill > 0.009


def test_a_split_batch_reports_the_usage_of_every_part(gemini, guard):
    client = quota_aware(genai.Client(), guard=guard)
    response = client.models.embed_content(
        model="gemini-embedding-001", contents=TEXTS, config=SMALL
    )
    assert report_of(response)["cost"] == pytest.approx(gemini.bill)
    if usage := getattr(response, "usage_metadata", None):  # Since SDK 3.
        assert usage.prompt_token_count == sum(each.input_tokens for each in gemini.requests)
