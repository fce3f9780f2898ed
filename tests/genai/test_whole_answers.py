"""In every integration, a part of an answer never passes for the whole, and all of it is billed."""

import pytest
from google import genai

from gemini_quota import QuotaError
from gemini_quota.genai import quota_aware, report_of
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel
from tests.frameworks import INSTALLED, City, Genai
from tests.genai.calls import STREAMS, answer_of
from tests.genai.test_interactions import ask, each_way
from tests.langchain.parts import needs_interactions
from tests.names import PRO

# LangChain warns of every piece of code that the model runs.
pytestmark = pytest.mark.filterwarnings(r"ignore:\s*Warning. Output may vary")

TEXT = "One, two, three"
LONG_NAME = '{"name": "' + "Llanfair " * 300 + '"}'


@pytest.fixture(params=[Genai, *INSTALLED])
def app(request, gemini, guard):
    return request.param(guard, [PRO])


@pytest.mark.parametrize("path", STREAMS)
@pytest.mark.parametrize("code", [None, "print(3)"])
async def test_a_stream_that_ends_without_a_finish_reason_raises(app, gemini, path, code):
    gemini.script(Reply(TEXT, code=code, cut_after=1))
    with pytest.raises(QuotaError) as raised:
        await answer_of(app, path)
    assert (raised.value.partial, len(gemini.requests)) == ("One, ", 1)


@pytest.mark.parametrize("path", STREAMS)
async def test_a_stop_in_mid_stream_does_not_end_the_answer(app, gemini, guard, path):
    gemini.script(Reply(TEXT, code="print(3)"))
    with guard.track() as events:
        assert await answer_of(app, path) == TEXT
    assert [(e.type, e.cost) for e in events] == [("answer", pytest.approx(gemini.bill))]


def test_only_the_last_chunk_carries_the_report(gemini, guard):
    gemini.script(Reply(TEXT, code="print(3)"))
    client = quota_aware(genai.Client(), guard=guard)
    *others, last = map(report_of, client.models.generate_content_stream(model=PRO, contents="Hi"))
    assert others == [None] * 4
    assert last["cost"] == pytest.approx(gemini.bill)


@pytest.mark.parametrize("path", ["structured", "astructured", "tools"])
@pytest.mark.parametrize("reason", ["MAX_TOKENS", "RECITATION"])
async def test_a_structured_answer_that_was_cut_short_raises(app, gemini, guard, path, reason):
    gemini.script(Reply('{"name": "Os', finish_reason=reason))
    with guard.track() as events, pytest.raises(ValueError, match=f"cut short: {reason}") as raised:
        await answer_of(app, path)
    assert raised.value.partial == '{"name": "Os'
    assert [(e.type, e.cost) for e in events] == [("failure", pytest.approx(gemini.bill))]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    "api", [{}, pytest.param({"use_interactions_api": True}, marks=needs_interactions)]
)
def test_the_error_names_the_users_cap(gemini, guard, api, streamed):
    gemini.script(Reply(LONG_NAME, thinking_tokens=0))
    llm = QuotaAwareChatModel(model=PRO, guard=guard, max_output_tokens=100, **api)
    chain = llm.with_structured_output(City)
    with pytest.raises(ValueError, match="max_output_tokens=100"):
        list(chain.stream("Hello")) if streamed else chain.invoke("Hello")


def test_plain_text_that_reaches_the_users_cap_is_returned(gemini, guard):
    gemini.script(Reply(LONG_NAME, thinking_tokens=0))
    message = QuotaAwareChatModel(model=PRO, guard=guard, max_output_tokens=100).invoke("Hello")
    assert message.response_metadata["finish_reason"] == "MAX_TOKENS"


@pytest.mark.parametrize("path", ["invoke", "stream"])
async def test_what_tools_read_is_billed(app, gemini, guard, path):
    gemini.script(Reply(TEXT, tool_tokens=100_000))
    with guard.track() as events:
        await answer_of(app, path)
    assert events[-1].cost == pytest.approx(gemini.bill)
    assert gemini.bill > 0.2


@needs_interactions
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("reply", [Reply(TEXT, images=1), Reply(TEXT), Reply(tool_tokens=9_000)])
def test_an_interaction_is_billed_for_its_images_and_tools(gemini, guard, streamed, reply):
    gemini.script(reply)
    llm = QuotaAwareChatModel(model="gemini-3-pro-image", guard=guard, use_interactions_api=True)
    llm = llm.bind_tools([{"url_context": {}}])
    with guard.track() as events:
        list(llm.stream("Draw")) if streamed else llm.invoke("Draw")
    assert events[-1].cost == pytest.approx(gemini.bill, rel=0.01)
    assert events[-1].input_tokens < 100


@pytest.mark.parametrize("chunks", [0, 1])
def test_a_broken_stream_is_billed_for_what_it_reported(app, gemini, guard, chunks):
    broken = Reply(TEXT, thinking_tokens=30_000, cut_after=chunks, then=Failure("network"))
    gemini.script(broken, Failure("daily_quota"))
    with guard.track() as events, pytest.raises(QuotaError):
        app.stream("Count")
    assert events[-1].cost == pytest.approx(gemini.bill, rel=0.05)


def test_a_cut_in_any_candidate_counts(gemini, guard):
    candidates = [
        {"index": index, "content": {"parts": [{"text": text}]}, "finishReason": reason}
        for index, (text, reason) in enumerate([("[1]", "STOP"), ("[1, ", "MAX_TOKENS")])
    ]
    gemini.script(Failure(status=200, body={"candidates": candidates}))
    config = {"response_mime_type": "application/json", "candidate_count": 2}
    client = quota_aware(genai.Client(), guard=guard)
    with pytest.raises(ValueError, match="MAX_TOKENS"):
        client.models.generate_content(model=PRO, contents="Count", config=config)


@pytest.mark.parametrize("path", ["invoke", "ainvoke", *STREAMS])
@pytest.mark.parametrize("reason", ["RECITATION", "SAFETY", "OTHER", "SPII", "MAX_TOKENS"])
async def test_text_that_was_stopped_raises_and_is_not_bought_again(
    app, gemini, guard, path, reason
):
    """No cap is set, so `MAX_TOKENS` is the model's limit and not the user's."""
    gemini.script(Reply(TEXT, finish_reason=reason))
    with guard.track() as events, pytest.raises(ValueError, match=reason) as raised:
        await answer_of(app, path)
    assert (raised.value.partial, len(gemini.requests)) == (TEXT, 1)
    assert [(e.type, e.cost) for e in events] == [("failure", pytest.approx(gemini.bill))]


def test_a_stream_that_was_stopped_has_delivered_its_partial_text(app, gemini):
    gemini.script(Reply(TEXT, finish_reason="RECITATION"))
    delivered = []
    with pytest.raises(ValueError, match="RECITATION"):
        delivered.extend(getattr(each, "delta", None) or each.text for each in app.chunks("Count"))
    assert "".join(delivered) == TEXT


def test_audio_that_was_stopped_raises_with_its_bytes(app, gemini):
    sound = {"inlineData": {"mimeType": "audio/L16;rate=24000", "data": "AAEC"}}
    candidate = {"content": {"role": "model", "parts": [sound]}, "finishReason": "OTHER"}
    gemini.script(Failure(status=200, body={"candidates": [candidate]}))
    with pytest.raises(ValueError, match="OTHER") as raised:
        app.invoke("Say it")
    assert raised.value.partial == b"\0\1\2"


@each_way
async def test_an_interaction_that_was_stopped_raises(client, gemini, way):
    gemini.script(Reply(TEXT, finish_reason="RECITATION"))
    with pytest.raises(ValueError, match="RECITATION") as raised:
        await ask(client, way)
    assert raised.value.partial == TEXT
