"""A batch of texts that no wait makes room for is split, though the error states no figure."""

import pytest
from google import genai

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure

TEXTS = [f"Text {number:02}" for number in range(60)]
METRIC = "Quota exceeded for aiplatform.googleapis.com/{}_per_minute_per_base_model"
TOKENS, REQUESTS = METRIC.format("embed_content_input_tokens"), METRIC.format("requests")


def refuse_more_than(most, message):
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": message}
    refusal = Failure(status=429, body={"error": error})
    return lambda request: refusal if len(request.texts) > most else None


def embed(guard):
    client = quota_aware(genai.Client(), guard=guard)
    config = {"output_dimensionality": 4}
    return client.models.embed_content(model="gemini-embedding-001", contents=TEXTS, config=config)


@pytest.mark.parametrize("make", [QuotaGuard, QuotaGuard.batch], ids=["default", "bulk"])
@pytest.mark.parametrize("message", [TOKENS, REQUESTS, "Resource exhausted."])
def test_a_batch_that_is_refused_after_a_quiet_minute_is_split(gemini, clock, make, message):
    gemini.reply = refuse_more_than(20, message)
    embed(make(clock=clock))
    assert [text for request in gemini.answered for text in request.texts] == TEXTS
    assert 60 < clock.elapsed < 300
    refusals = len(gemini.refused)
    embed(make(clock=clock))
    assert len(gemini.refused) == refusals


def test_a_batch_that_is_refused_for_under_a_minute_stays_whole(gemini, clock, guard):
    gemini.script(Failure("rate_limit", retry_after=50))
    embed(guard)
    assert [len(request.texts) for request in gemini.requests] == [60, 60]


def test_an_outage_teaches_nothing_about_size(gemini, clock, guard):
    gemini.reply = refuse_more_than(0, TOKENS)
    with pytest.raises(QuotaError):
        embed(guard)
    gemini.reply = None
    clock.advance(3_000)
    embed(guard)
    assert [len(request.texts) for request in gemini.answered] == [60]
