"""What Google bills besides a request's tokens at their list price."""

import asyncio

import pytest
from google import genai
from google.oauth2.credentials import Credentials

from gemini_quota import Price, QuotaError, QuotaGuard
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Conditions, Failure, Reply
from tests import traffic
from tests.names import FLASH, PRO

SEARCH = {"tools": [{"google_search": {}}]}


@pytest.mark.parametrize(
    ("model", "tool", "fee"),
    [
        (FLASH, "google_search", 0.07),
        (PRO, "google_maps", 0.07),
        ("gemini-2.5-flash", "google_search", 0.035),
        ("gemini-2.5-flash", "google_maps", 0.025),
    ],
)
@pytest.mark.parametrize("way", ["whole", "stream", "interaction", "batch"])
def test_queries_are_booked_as_they_are_billed(gemini, guard, model, tool, fee, way):
    gemini.reply = lambda _: Reply("Yes.", thinking_tokens=0, queries=5)
    client = quota_aware(genai.Client(), guard=guard)
    request = {"contents": "Hello", "config": {"tools": [{tool: {}}]}}
    with guard.job() as job:
        if way == "interaction":
            client.interactions.create(model=model, input="Hello", tools=[{"type": tool}])
        elif way == "stream":
            list(client.models.generate_content_stream(model=model, **request))
        else:
            client.models.generate_content(model=model + "@batch" * (way == "batch"), **request)
    assert job.cost == pytest.approx(gemini.bill) == pytest.approx(fee, abs=0.001)


def test_repeated_and_empty_queries_are_free(gemini, guard):
    grounding = {"webSearchQueries": ["a", "a", "", "b"], "imageSearchQueries": ["c"]}
    candidate = {"content": {"parts": [{"text": "Yes."}]}, "finishReason": "STOP"}
    body = {"candidates": [candidate | {"groundingMetadata": grounding}]}
    gemini.script(Failure(status=200, body=body | {"usageMetadata": {"promptTokenCount": 1}}))
    models = quota_aware(genai.Client(), guard=guard).models
    answer = models.generate_content(model=FLASH, contents="Hello", config=SEARCH)
    assert report_of(answer)["cost"] == pytest.approx(3 * 0.014, abs=1e-5)


@pytest.mark.parametrize(
    ("price", "cost"),
    [
        (Price(search=0), 12e-6),
        (Price(input=0, output=0), 0.028),
        (Price(input=0, output=0, search=5), 0.01),
    ],
)
def test_a_price_of_ones_own_replaces_only_what_it_names(gemini, clock, price, cost):
    gemini.script(Reply("Yes.", thinking_tokens=0, queries=2))
    models = quota_aware(genai.Client(), guard=QuotaGuard(prices={PRO: price}, clock=clock)).models
    answer = models.generate_content(model=PRO, contents="Hello", config=SEARCH)
    assert report_of(answer)["cost"] == pytest.approx(cost, abs=1e-5)


def test_a_cap_holds_when_fees_are_most_of_the_bill(clean_environment):
    with traffic.project() as project:
        gemini, guard = project.gemini, QuotaGuard(store=project.store)
        gemini.conditions, gemini.reply = {"*": Conditions()}, lambda _: Reply(queries=5)
        models = quota_aware(genai.Client(), guard=guard).aio.models

        async def burst():
            request = {"model": FLASH, "contents": "Hello", "config": SEARCH}
            with guard.job(max_cost=2) as job:
                calls = (models.generate_content(**request) for _ in range(60))
                return job, await asyncio.gather(*calls, return_exceptions=True)

        job, results = project.run(burst())
    assert any(isinstance(result, QuotaError) for result in results)
    assert 1.8 <= gemini.bill <= 2.2
    assert job.cost == pytest.approx(gemini.bill)


@pytest.mark.parametrize(("model", "premium"), [(PRO, 1.1), ("gemini-2.5-flash", 1)])
def test_a_region_of_vertex_costs_more_on_current_models(gemini, guard, model, premium):
    costs = []
    for location in "global", "europe-west4":
        client = genai.Client(
            vertexai=True, project="p", location=location, credentials=Credentials("t")
        )
        answer = quota_aware(client, guard=guard).models.generate_content(model=model, contents="A")
        costs.append(report_of(answer)["cost"])
    assert costs == pytest.approx([request.cost for request in gemini.requests])
    assert costs[1] == pytest.approx(premium * costs[0])


@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_is_booked_for_more_tokens_than_a_window_holds(gemini, clock, stream):
    gemini.script(Reply(thinking_tokens=0, usage={"total_input_tokens": 4_000_000}))
    prices = {"deep-research": Price(input=1.5, output=0)}
    guard = QuotaGuard(prices=prices, clock=clock)
    interactions = quota_aware(genai.Client(), guard=guard).interactions
    with guard.job(max_cost=20) as job:
        result = interactions.create(agent="deep-research", input="Hello", stream=stream)
        assert list(result)
    assert job.cost == pytest.approx(6)


def test_cached_tokens_get_no_discount_in_a_batch(gemini, guard):
    client = quota_aware(genai.Client(), guard=guard)
    cache = client.caches.create(model=PRO, config={"contents": "word" * 100_000})
    answer = client.models.generate_content(
        model=f"{PRO}@batch", contents="Hello", config={"cached_content": cache.name}
    )
    assert report_of(answer)["cost"] == pytest.approx(gemini.bill)
    assert gemini.bill > 100_000 * 0.2 / 1e6


def test_embeddings_in_a_batch_are_booked_by_their_usage(gemini, guard):
    gemini.reply = lambda _: Reply(usage={"promptTokenCount": 70_000})
    models = quota_aware(genai.Client(), guard=guard).models
    with guard.job() as job:
        models.embed_content(model="gemini-embedding-001@batch", contents=["one", "two"])
    assert job.cost == pytest.approx(2 * 70_000 * 0.075 / 1e6)
