import pytest
from google.genai.errors import APIError

from gemini_quota.testing import Failure, Quota
from tests.simulator.calls import ask

MODEL = "gemini-embedding-001"


def embed(client, texts, model=MODEL, dimensions=256):
    config = {"output_dimensionality": dimensions}
    response = client.models.embed_content(model=model, contents=texts, config=config)
    return [embedding.values for embedding in response.embeddings]


def dot(one, other):
    return sum(a * b for a, b in zip(one, other, strict=True))


@pytest.mark.parametrize(
    "texts",
    [
        ("When does the quota reset?", "Each QUOTA will reset at midnight.", "Cats like fish."),
        ("配额何时重置", "配额在午夜重置", "猫喜欢鱼"),
    ],
)
def test_texts_that_share_words_are_nearer(client, texts):
    query, related, unrelated = embed(client, list(texts))
    assert dot(query, related) > dot(query, unrelated)


@pytest.mark.parametrize(("asked", "size"), [(None, 3_072), (8, 8)])
def test_vectors_have_unit_length_and_the_size_asked_for(client, asked, size):
    for vector in embed(client, ["one two two", "?"], dimensions=asked):
        assert len(vector) == size
        assert dot(vector, vector) == pytest.approx(1)


@pytest.mark.parametrize("model", [MODEL, "gemini-embedding-2"])
def test_vertex_gives_the_same_vectors(client, vertex, model):
    assert embed(vertex(), ["some text"], model) == embed(client, ["some text"], model)


def test_each_text_counts_as_a_request(gemini, client):
    gemini.quotas[MODEL] = Quota(rpm=5)
    embed(client, ["a", "b", "c"])
    with pytest.raises(APIError, match="EmbedContentRequestsPerMinute"):
        embed(client, ["d", "e", "f"])
    embed(client, ["d", "e"])
    assert [request.texts for request in gemini.answered] == [["a", "b", "c"], ["d", "e"]]


def test_batch_holds_at_most_100_texts(client):
    assert len(embed(client, ["a"] * 100)) == 100
    with pytest.raises(APIError, match="at most 100"):
        embed(client, ["a"] * 101)


def test_embeddings_take_scripted_failures_but_leave_scripted_text(gemini, client):
    gemini.script(None, Failure("overloaded"), "The answer.")
    embed(client, ["a"])
    with pytest.raises(APIError, match="503"):
        embed(client, ["a"])
    embed(client, ["a"])
    assert ask(client).text == "The answer."
