import pytest
from google import genai
from google.genai import errors, types

from gemini_quota import QuotaError
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Failure
from tests.names import EMBEDDING

TEXT_MODEL = "gemini-embedding-001"
TEXTS = [f"Text {n}" for n in range(130)]
SMALL = {"output_dimensionality": 4}


@pytest.mark.parametrize("model", [EMBEDDING, TEXT_MODEL])
@pytest.mark.parametrize("contents", ["One", ["One", "Two"], [types.UserContent("One")] * 2])
def test_contents_give_the_vectors_that_the_stock_client_gives(client, model, contents):
    ours, stock = (
        each.models.embed_content(model=model, contents=contents, config=SMALL)
        for each in (client, genai.Client())
    )
    assert ours.embeddings == stock.embeddings


async def test_a_long_list_goes_in_batches_and_none_is_sent_twice(client, gemini):
    gemini.script(None, Failure("rate_limit", retry_after=5))
    response = await client.aio.models.embed_content(model=TEXT_MODEL, contents=TEXTS, config=SMALL)
    assert [text for request in gemini.answered for text in request.texts] == TEXTS
    assert (len(response.embeddings), report_of(response)["attempts"]) == (130, 3)


def test_a_failure_keeps_the_leading_vectors_and_tries_no_other_model(client, gemini):
    gemini.script(None, Failure("daily_quota"))
    with pytest.raises(QuotaError) as raised:
        client.models.embed_content(model=TEXT_MODEL, contents=TEXTS, config=SMALL)
    assert isinstance(raised.value, errors.APIError)
    assert len(raised.value.partial) == 100
    assert {request.model for request in gemini.requests} == {TEXT_MODEL}


def test_vertex_gets_batches_that_it_takes(gemini, guard):
    vertex = genai.Client(vertexai=True, api_key="key", http_options={"base_url": gemini.url})
    contents = [types.UserContent(text) for text in TEXTS[:3]]
    response = quota_aware(vertex, guard=guard).models.embed_content(
        model=EMBEDDING, contents=contents, config=SMALL
    )
    assert len(response.embeddings) == 3
