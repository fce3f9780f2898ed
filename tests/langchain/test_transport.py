"""Timeouts and the SDK's own retries, as the server sees them."""

import asyncio
import threading

import pytest
from google.genai.models import Models
from langsmith.wrappers import wrap_gemini

from gemini_quota.genai import quota_aware
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.langchain.parts import WAYS, ask, report, stock
from tests.names import EMBEDDING, FLASH, PRO


def deadline(gemini):
    return gemini.requests[-1].headers["x-server-timeout"]


@pytest.mark.parametrize("how", WAYS)
async def test_dropped_connection_is_retried_by_the_guard_alone(gemini, chat, api, how):
    gemini.script(Failure("network"))
    assert report(await ask(chat(PRO, **api), how))["attempts"] == len(gemini.requests) == 2


@pytest.mark.parametrize("method", ["aembed_query", "aembed_documents"])
async def test_dropped_embedding_is_retried_by_the_guard_alone(gemini, guard, method):
    embeddings = QuotaAwareEmbeddings(model=EMBEDDING, guard=guard, request_options={"timeout": 5})
    gemini.script(Failure("network"))
    with guard.track() as events:
        await getattr(embeddings, method)("Hello" if method == "aembed_query" else ["Hello"])
    assert len(gemini.requests) == 2
    assert "network" in [event.kind for event in events]
    assert deadline(gemini) == "10"


@pytest.mark.parametrize("how", WAYS)
async def test_servers_deadline_is_at_least_ten_seconds_and_outlasts_a_stream(gemini, chat, how):
    llm = chat(PRO)
    for timeout, unary in (None, "300"), (42, "42"), (5, "10"):
        await ask(llm, how, timeout=timeout)
        assert deadline(gemini) == ("1800" if "stream" in how else unary)


@pytest.mark.filterwarnings("ignore:.*wrap_gemini is in beta")
@pytest.mark.parametrize("how", WAYS)
async def test_client_that_a_tracer_has_patched_has_a_timeout_and_no_retries(gemini, chat, how):
    model = stock(max_retries=3)
    wrap_gemini(model.client)
    gemini.script(Failure("overloaded"))
    assert report(await ask(chat(model), how))["attempts"] == len(gemini.requests) == 2
    assert deadline(gemini) == ("1800" if "stream" in how else "300")


def test_users_own_deadline_header_is_kept(gemini, chat):
    list(chat(PRO, additional_headers={"X-Server-Timeout": "77"}).stream("Hello"))
    assert deadline(gemini) == "77"


async def test_async_stream_may_last_longer_than_the_timeout(gemini, chat):
    text, hold = "A long story. " * 20, threading.Event()
    gemini.script(Reply(text, hold=hold))
    chunks = chat(PRO, timeout=1).astream("Hello")
    first = await anext(chunks)
    await asyncio.sleep(1.2)
    hold.set()
    assert first.text + "".join([chunk.text async for chunk in chunks]) == text


def test_a_tracer_of_the_sdk_sees_nothing_of_how_a_fallback_is_built(gemini, chat, monkeypatch):
    send, models = Models.generate_content, []

    def traced(self, **arguments):
        models.append(arguments["model"])
        return send(self, **arguments)

    monkeypatch.setattr(Models, "generate_content", traced)
    gemini.script(Failure("daily_quota"))
    assert (report(chat(PRO, FLASH).invoke("Hello"))["model"], models) == (FLASH, [PRO])


def test_a_fallback_may_have_a_client_that_is_guarded_already(gemini, chat):
    fallback = stock(FLASH)
    fallback.client = quota_aware(fallback.client)
    gemini.script(Failure("daily_quota"))
    assert report(chat(PRO, fallback).invoke("Hello"))["attempts"] == len(gemini.requests) == 2
