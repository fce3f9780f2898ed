"""The bill counts everything that Google charges for, and the usage says what that was."""

import asyncio

import pytest
from google import genai
from google.genai import types

from gemini_quota.testing import Conditions, Failure, FakeGemini, Reply, VirtualLoop
from tests.simulator.calls import FLASH, PRO, ask, stream

HELLO = 2
"""Tokens in the default prompt."""


def media(gemini, mime_type, length):
    gemini.files["gs://bucket/file"] = length
    return types.Part.from_uri(file_uri="gs://bucket/file", mime_type=mime_type)


def counts(details):
    return {entry.modality.lower(): entry.token_count for entry in details}


def test_what_tools_read_is_reported_apart_and_billed_as_input(gemini, client):
    gemini.script(Reply("Four", thinking_tokens=0, tool_tokens=100_000))
    usage = ask(client, model=FLASH).usage_metadata
    assert (usage.prompt_token_count, usage.tool_use_prompt_token_count) == (HELLO, 100_000)
    assert usage.total_token_count == 100_003
    assert gemini.bill == pytest.approx((100_002 * 0.75 + 3.75) / 1e6)


@pytest.mark.parametrize(
    ("mime_type", "tokens", "price"),
    [("image/png", 1_120, 0.45), ("audio/wav", 25, 6.5), ("video/mp4", 95, 12)],
)
def test_embedded_media_is_billed_by_its_kind(gemini, client, mime_type, tokens, price):
    part = media(gemini, mime_type, 1)
    reply = client.models.embed_content(model="gemini-embedding-2", contents=part)
    assert gemini.bill == pytest.approx(tokens * price / 1e6)
    if genai.__version__ >= "3":
        assert counts(reply.usage_metadata.prompt_tokens_details) == {mime_type[:5]: tokens}


def test_cached_audio_costs_a_tenth_of_audio(gemini, client):
    model, part = "gemini-2.5-flash", media(gemini, "audio/wav", 4_000)
    cache = client.caches.create(model=model, config={"contents": [part]})
    gemini.script(Reply("", thinking_tokens=0))
    usage = ask(client, model=model, cached_content=cache.name).usage_metadata
    assert counts(usage.prompt_tokens_details) == {"text": HELLO, "audio": 100_000}
    assert counts(usage.cache_tokens_details) == {"audio": 100_000}
    assert gemini.bill == pytest.approx((HELLO * 0.3 + 100_000 * 0.1) / 1e6)


def test_images_are_billed_at_their_own_price_on_both_apis(gemini, client):
    model = "gemini-3-pro-image-preview"
    gemini.reply = lambda _: Reply("Here", thinking_tokens=0, images=2)
    answer = ask(client, model=model)
    assert [part.inline_data.data[1:4] for part in answer.parts[1:]] == [b"PNG", b"PNG"]
    assert counts(answer.usage_metadata.candidates_tokens_details) == {"image": 2_240}
    usage = client.interactions.create(model=model, input="Hello").usage
    assert {e.modality: e.tokens for e in usage.output_tokens_by_modality}["image"] == 2_240
    dollars = (HELLO * 2 + 12 + 2_240 * 120) / 1e6
    assert [request.cost for request in gemini.requests] == pytest.approx([dollars] * 2)


def test_broken_stream_is_billed_for_what_it_reported(gemini, client):
    gemini.script(Reply("word" * 300, thinking_tokens=50, cut_after=2, then=Failure("network")))
    reported = []
    with pytest.raises(Exception, match="incomplete chunked read"):
        reported.extend(chunk.usage_metadata.candidates_token_count for chunk in stream(client))
    assert reported == [100, 200]
    assert gemini.bill == pytest.approx((HELLO * 2 + 250 * 12) / 1e6)


def test_answer_is_billed_whole_although_its_client_gave_up():
    async def give_up():
        client = genai.Client()
        async with asyncio.timeout(20):
            await client.aio.models.generate_content(model=PRO, contents="Hello")

    slow = Conditions(spread=0, thinking_tokens=19_000, answer_tokens=1_000)
    with (
        FakeGemini(conditions={PRO: slow}) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
        pytest.raises(TimeoutError),
    ):
        runner.run(give_up())
    assert gemini.bill == pytest.approx((HELLO * 2 + 20_000 * 12) / 1e6)


def test_tool_call_that_the_cap_cut_is_billed_up_to_the_cap(gemini, client):
    gemini.script(Reply(tool_calls=[("write", {"text": "word" * 500})], thinking_tokens=40))
    assert not ask(client, max_output_tokens=100).function_calls
    assert gemini.requests[0].output_tokens == 100


def test_scripted_usage_is_reported_and_not_billed(gemini, client):
    gemini.script(Reply("Four", thinking_tokens=0, usage={"promptTokenCount": -10_000_000}))
    assert ask(client).usage_metadata.prompt_token_count == -10_000_000
    assert gemini.bill == pytest.approx((HELLO * 2 + 12) / 1e6)
