"""The bill, the spend limit in dollars, aliases, tiers and media."""

import asyncio
import io
import wave

import pytest
from google import genai
from google.genai import types

from benchmarks.direct import send
from gemini_quota.testing import Conditions, Failure, FakeGemini, Quota, Reply, Spend, VirtualLoop
from tests.simulator.calls import FLASH, PRO, ask, refusal, stream, violation

BEHIND = "gemini-3.8-flash"
THOUSAND_OUT = Reply("Yes.", thinking_tokens=999)


@pytest.mark.parametrize(
    ("model", "tokens", "tier", "dollars"),
    [
        (PRO, 1_000, None, 0.014),
        (PRO, 200_001, None, 0.818004),
        (FLASH, 1_000, None, 0.0045),
        ("gemini-flash-lite-latest", 1_000, None, 0.0028),
        (PRO, 1_000, "flex", 0.007),
        (PRO, 1_000, "priority", 0.0252),
    ],
)
def test_answer_is_billed_by_model_length_and_tier(gemini, client, model, tokens, tier, dollars):
    gemini.script(THOUSAND_OUT)
    ask(client, "word" * tokens, model, service_tier=tier)
    assert gemini.requests[0].cost == gemini.bill == pytest.approx(dollars)


def test_bill_has_cached_input_at_a_tenth_and_embeddings_but_no_failures(gemini, client):
    cache = client.caches.create(model=PRO, config={"contents": "word" * 10_000}).name
    gemini.script(THOUSAND_OUT, Failure("overloaded"))
    ask(client, "word" * 1_000, cached_content=cache)
    refusal(client)
    client.models.embed_content(model="gemini-embedding-001", contents="word" * 1_000)
    assert [request.cost for request in gemini.requests] == pytest.approx([0, 0.016, 0, 0.00015])


@pytest.mark.parametrize(("explicit", "kind"), [(True, "spend_rate"), (False, "unknown_429")])
def test_dollars_count_from_an_answers_end_until_a_window_later(explicit, kind):
    ten_seconds = Conditions(spread=0, startup=8, thinking_tokens=0, answer_tokens=300)
    spend = Spend(dollars=0.003, window=600, explicit=explicit)
    gemini = FakeGemini(spend=spend, conditions={"*": ten_seconds})

    async def main():
        for pause, model in (0, PRO), (9, FLASH), (2, FLASH), (598, FLASH), (2, FLASH):
            await asyncio.sleep(pause)
            send(gemini, model, {"contents": [{"parts": [{"text": "Hello"}]}]}, stream=False)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        runner.run(main())
    assert [request.kind for request in gemini.requests] == [None, None, kind, kind, None]


@pytest.mark.parametrize("limited", [FLASH, BEHIND])
def test_alias_names_the_model_behind_it_and_shares_its_quota(gemini, client, limited):
    gemini.aliases[FLASH] = BEHIND
    gemini.quotas[limited] = Quota(rpm=2)
    assert ask(client, model=FLASH).model_version == BEHIND
    assert ask(client, model=BEHIND).model_version == BEHIND
    for model in FLASH, BEHIND:
        assert violation(refusal(client, model=model))["quotaDimensions"]["model"] == BEHIND
    assert ask(client).model_version == PRO


def test_every_tier_counts_against_the_standard_limits(gemini, client):
    gemini.quotas[PRO] = Quota(rpm=2)
    ask(client, service_tier="flex")
    ask(client, service_tier="priority")
    for tier in "standard", "flex", "priority":
        assert refusal(client, service_tier=tier).code == 429


def test_flex_is_refused_or_queues_on_its_own(gemini, client, clock):
    gemini.outage(f"{PRO}@flex")
    gemini.quotas[f"{FLASH}@flex"] = Quota(rpd=1)
    gemini.conditions["*@flex"] = Conditions(startup=300)
    assert refusal(client, service_tier="flex").code == 503
    assert ask(client).text
    assert clock.elapsed < 300
    ask(client, model=FLASH, service_tier="flex")
    assert clock.elapsed > 300
    assert refusal(client, model=FLASH, service_tier="flex").code == 429
    assert ask(client, model=FLASH).text


def test_priority_overflow_is_served_and_billed_as_standard(gemini, client):
    gemini.quotas[f"{PRO}@priority"] = Quota(rpm=1)
    answers = [ask(client, service_tier="priority"), *stream(client, service_tier="priority")]
    for answer, tier in (answers[0], "priority"), (answers[-1], "standard"):
        if "service_tier" in types.GenerateContentResponseUsageMetadata.model_fields:
            assert answer.usage_metadata.service_tier == tier
        assert answer.sdk_http_response.headers["x-gemini-service-tier"] == tier
    first, second = gemini.answered
    assert (second.tier, second.served_tier) == ("priority", "standard")
    assert first.cost == pytest.approx(1.8 * second.cost)


def test_vertex_takes_its_tier_from_the_header_alone(vertex):
    header = {"headers": {"X-Vertex-AI-LLM-Shared-Request-Type": "flex"}}
    assert ask(vertex(), http_options=header).usage_metadata.traffic_type == "ON_DEMAND_FLEX"
    assert ask(vertex(), service_tier="flex").usage_metadata.traffic_type == "ON_DEMAND"


def test_interaction_names_its_tier_and_model(gemini):
    gemini.aliases[FLASH] = BEHIND
    with genai.Client() as client:
        answer = client.interactions.create(model=FLASH, input="Hello", service_tier="flex")
    assert (answer.model, answer.service_tier) == (BEHIND, "flex")


def recording(seconds):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8_000, 0, "NONE", ""))
        sound.writeframes(bytes(8_000 * seconds))
    return file.getvalue()


@pytest.mark.parametrize(
    ("mime_type", "data", "tokens"),
    [
        ("image/png", b"x", 1_120),
        ("application/pdf", b"/Type /Pages /Type /Page /Type/Page", 2 * 560),
        ("audio/wav", recording(3), 3 * 25),
        ("audio/mp3", bytes(32_000), 2 * 25),
    ],
    ids=["image", "pdf", "wav", "mp3"],
)
def test_strict_counts_media_by_kind(gemini, client, mime_type, data, tokens):
    gemini.strict = True
    ask(client, types.Part.from_bytes(data=data, mime_type=mime_type))
    assert gemini.requests[0].input_tokens == tokens


def test_file_is_as_long_as_stated(gemini, client):
    gemini.files["gs://bucket/talk.mp4"] = 3_600
    answer = ask(client, types.Part.from_uri(file_uri="gs://bucket/talk.mp4"))
    assert answer.usage_metadata.prompt_token_count == 342_000


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Spend(dollars=10, tokens=5), "not both"),
        (lambda: Spend(dollars=-1), "dollars must be"),
        (lambda: FakeGemini(aliases=[FLASH]), "aliases looks like"),
        (lambda: FakeGemini(files={"gs://a": "1h"}), "seconds or pages of gs://a"),
        (lambda: FakeGemini(lacks={PRO: {"thoughts"}}), "include_thoughts"),
        (lambda: FakeGemini(lacks={PRO: "search"}), "should look like"),
        (lambda: Reply("Hello", blocked="SAFETY"), "finish_reason"),
    ],
)
def test_bad_setting_names_its_fix(make, words):
    with pytest.raises((TypeError, ValueError), match=words):
        make()
