"""Answers that stop early, or only seem to, and those that a client can pick up again."""

import pytest
from google import genai
from google.genai.errors import ClientError

from gemini_quota.testing import Conditions, Failure, Reply
from tests.simulator.calls import PRO, ask, stream

ARGON = "gemini-4-argon"
TEXT = "One, two, three"
DROP = Failure("network")


def test_stream_can_end_cleanly_after_one_chunk(gemini, client):
    gemini.script(Reply(TEXT, cut_after=1))
    [chunk] = stream(client)
    assert (chunk.text, chunk.candidates[0].finish_reason) == ("One, ", None)


def test_code_execution_sends_stop_and_goes_on(gemini, client):
    gemini.script(Reply(TEXT, code="print(3)"))
    chunks = list(stream(client))
    reasons = [chunk.candidates[0].finish_reason for chunk in chunks]
    assert reasons == ["STOP", None, None, None, "STOP"]
    assert chunks[0].executable_code == "print(3)"
    assert "".join(chunk.text for chunk in chunks[2:]) == TEXT


def test_faulty_vectors_wait_for_an_embedding_request(gemini, client):
    gemini.script(Reply(vectors=lambda right: [right[0][:2], None]))
    ask(client)
    reply = client.models.embed_content(model="gemini-embedding-001", contents=["a", "b", "c"])
    assert [embedding.values for embedding in reply.embeddings] == [[0, 0], None]


@pytest.mark.parametrize("chunks", [0, 2])
@pytest.mark.parametrize("api", ["generateContent", "interactions"])
def test_sdk_resumes_a_dropped_stream_from_its_checkpoint(gemini, client, api, chunks):
    gemini.script(Reply(TEXT, thinking_tokens=40_000, cut_after=chunks, then=DROP))
    if api == "interactions":
        events = client.interactions.create(model=ARGON, input="Hello", stream=True)
        texts = [event.delta.text for event in events if event.event_type == "step.delta"]
    else:
        texts = [chunk.text or "" for chunk in stream(client, model=ARGON)]
    assert "".join(texts) == TEXT
    first, second = gemini.requests
    assert second.input_tokens == pytest.approx(first.input_tokens + first.output_tokens, abs=1)
    assert first.cost > 0.4 > second.cost > 0


@pytest.mark.parametrize(("model", "thinking"), [(ARGON, 30_000), (PRO, 40_000)])
def test_only_long_streams_of_gemini_4_have_checkpoints(gemini, client, model, thinking):
    gemini.script(Reply(TEXT, thinking_tokens=thinking, cut_after=1, then=DROP))
    with pytest.raises(Exception, match="incomplete chunked read"):
        list(stream(client, model=model))
    assert len(gemini.requests) == 1


def test_vertex_flex_refuses_a_timeout_above_30_minutes(gemini, vertex):
    gemini.strict = True
    client, flex = vertex(), {"X-Vertex-AI-LLM-Shared-Request-Type": "flex"}
    ask(client, http_options={"timeout": 1_800_000, "headers": flex})
    with pytest.raises(ClientError, match="too long"):
        ask(client, http_options={"timeout": 1_801_000, "headers": flex})


def test_interaction_belongs_to_its_project(client):
    earlier = client.interactions.create(model=PRO, input="Hello").id
    client.interactions.create(model=PRO, input="More", previous_interaction_id=earlier)
    other = genai.Client(api_key="other")
    with pytest.raises(Exception, match="not found"):
        other.interactions.create(model=PRO, input="More", previous_interaction_id=earlier)


def test_background_interaction_is_accepted_at_once_and_ends_later(gemini, client, clock):
    gemini.conditions["*"] = Conditions(spread=0)
    started = client.interactions.create(agent="deep-research", input="Hello", background=True)
    assert (clock.elapsed, client.interactions.get(started.id).status) == (0, "in_progress")
    clock.advance(60)
    assert client.interactions.get(started.id).status == "completed"
    assert [request.model for request in gemini.answered] == ["deep-research"]
