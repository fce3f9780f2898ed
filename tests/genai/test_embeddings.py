import pytest
from google import genai
from google.genai import errors, types

from gemini_quota import Limits, QuotaError, QuotaGuard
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


def embed(guard, texts):
    client = quota_aware(genai.Client(), guard=guard)
    return client.models.embed_content(model=TEXT_MODEL, contents=texts, config=SMALL).embeddings


def test_a_background_list_goes_in_parts_that_fit_beside_live_queries(gemini, clock):
    options = {"clock": clock, "limits": {TEXT_MODEL: Limits(rpm=100)}}
    embed(QuotaGuard(**options), ["A query"])
    assert len(embed(QuotaGuard.batch(**options), TEXTS)) == len(TEXTS)
    assert max(len(request.texts) for request in gemini.requests) <= 10
    assert embed(QuotaGuard(max_wait=10, **options), ["Another"])


def test_a_list_stops_exactly_at_the_days_margin(gemini, clock):
    guard = QuotaGuard(clock=clock, limits={TEXT_MODEL: Limits(rpd=100, margin=0.8)})
    with pytest.raises(QuotaError, match="your own daily limit") as raised:
        embed(guard, TEXTS)
    assert len(raised.value.partial) == sum(len(r.texts) for r in gemini.requests) == 80


def test_one_deadline_covers_all_of_a_lists_batches(gemini, clock):
    gemini.script(*[Failure("rate_limit", retry_after=20), None] * 2)
    with pytest.raises(QuotaError, match="deadline") as raised:
        embed(QuotaGuard(clock=clock, deadline=30), TEXTS)
    assert len(raised.value.partial) == 100


def test_a_text_that_is_too_long_alone_teaches_no_batch_size(gemini, guard):
    message = "The input token count (3000) exceeds the maximum number of tokens allowed (2048)."
    too_long = Failure(status=400, body={"error": {"code": 400, "message": message}})
    gemini.script(too_long, None, too_long)
    with pytest.raises(errors.ClientError):
        embed(guard, ["Short", "word " * 2_400])
    embed(guard, ["word " * 400] * 20)
    assert len(gemini.requests[-1].texts) == 20
