"""Timeouts and the SDK's own retries, as the server sees them."""

import asyncio
import threading

import pytest
from google.genai.types import HttpOptions
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM

from gemini_quota.testing import Failure, Reply
from tests.llamaindex.app import PROMPT, City, collect
from tests.names import EMBEDDING, PRO

SHORT = {"timeout": 5_000}


def assert_guard_retried_once(gemini, events, deadline):
    assert "network" in [event.kind for event in events]
    assert [request.headers["x-server-timeout"] for request in gemini.requests] == [deadline] * 2


@pytest.mark.parametrize("way", ["", "a", "stream_", "astream_"])
@pytest.mark.parametrize("method", ["complete", "structured_predict"])
async def test_one_attempt_is_one_request_with_a_valid_deadline(gemini, guard, way, method):
    call = getattr(QuotaAwareLLM(PRO, guard=guard, http_options=SHORT), way + method)
    gemini.script(Failure("network"))
    with guard.track() as events:
        await collect(call("Hello") if method == "complete" else call(City, PROMPT, name="Oslo"))
    assert_guard_retried_once(gemini, events, "1800" if "stream" in way else "10")


@pytest.mark.parametrize("method", ["get_text_embedding", "aget_text_embedding"])
async def test_one_embedding_attempt_is_one_request_with_a_valid_deadline(gemini, guard, method):
    call = getattr(QuotaAwareEmbedding(EMBEDDING, guard=guard, http_options=SHORT), method)
    gemini.script(Failure("network"))
    with guard.track() as events:
        await collect(call("Hello"))
    assert_guard_retried_once(gemini, events, "10")


def test_a_calls_own_http_options_are_left_unchanged(gemini, guard):
    options = HttpOptions(headers={"team": "search"})
    QuotaAwareLLM(PRO, guard=guard).complete("Hello", generation_config={"http_options": options})
    assert gemini.requests[0].headers["team"] == "search"
    assert options == HttpOptions(headers={"team": "search"})


async def test_async_stream_may_last_longer_than_the_clients_timeout(gemini, guard):
    text, hold = "A long story. " * 20, threading.Event()
    gemini.script(Reply(text, hold=hold))
    llm = QuotaAwareLLM(PRO, guard=guard, http_options={"timeout": 1_000})
    chunks = await llm.astream_complete("Hello")
    first = await anext(chunks)
    await asyncio.sleep(1.2)
    hold.set()
    assert first.delta + "".join([chunk.delta async for chunk in chunks]) == text
