"""The exceptions that the frameworks really raise, against the simulator."""

import asyncio
import importlib.util
import json

import pytest
from langchain_google_genai import ChatGoogleGenerativeAI, GoogleGenerativeAIEmbeddings

from gemini_quota import Kind, classify
from gemini_quota.testing import Failure, FakeGemini, Reply
from tests.classify.payloads import (
    MODEL,
    assert_matches,
    interactions,
    interactions_limit,
    recorded,
    rpc,
)

whole_replies = recorded(lambda sample: sample["complete"] and (sample["http_status"] or 0) >= 400)
needs_interactions = pytest.mark.skipif(
    not importlib.util.find_spec("langchain_google_genai._interactions_stream"),
    reason="The Interactions API needs the newest langchain-google-genai.",
)


@pytest.fixture
def gemini():
    with FakeGemini() as gemini:
        yield gemini


def chat(**settings):
    return ChatGoogleGenerativeAI(model=MODEL, max_retries=1, **settings)


async def diagnoses(gemini, failure, call, acall):
    gemini.script(failure, failure)
    with pytest.raises(Exception) as sync:
        await asyncio.to_thread(call, "Hi")
    with pytest.raises(Exception) as asynchronous:
        await acall("Hi")
    assert len(gemini.requests) == 2
    return classify(sync.value), classify(asynchronous.value)


async def check_recorded(gemini, sample, call, acall):
    media = "application/json" if sample["form"] == "json" else "text/plain"
    headers = {"content-type": media, **sample.get("headers", {})}
    failure = Failure(status=sample["http_status"], body=sample["body"], headers=headers)
    for found in await diagnoses(gemini, failure, call, acall):
        assert_matches(sample, found.kind, found.retry_after)


@whole_replies
async def test_recorded_errors_survive_langchain(gemini, sample):
    model = chat()
    await check_recorded(gemini, sample, model.invoke, model.ainvoke)


@whole_replies
async def test_recorded_errors_survive_langchains_embeddings(gemini, sample):
    model = GoogleGenerativeAIEmbeddings(model="gemini-embedding-2")
    await check_recorded(gemini, sample, model.embed_query, model.aembed_query)


@needs_interactions
@whole_replies
async def test_recorded_errors_survive_the_interactions_client(gemini, sample):
    model = chat(use_interactions_api=True)
    await check_recorded(gemini, sample, model.invoke, model.ainvoke)


@whole_replies
async def test_recorded_errors_survive_llamaindex(gemini, sample):
    llms = pytest.importorskip("llama_index.llms.google_genai")
    model = llms.GoogleGenAI(model=MODEL, max_retries=0, max_tokens=99, context_window=9_999)
    await check_recorded(gemini, sample, model.complete, model.acomplete)


async def test_a_429_that_langchain_calls_a_context_overflow_is_still_a_429(gemini):
    model = chat()
    failure = Failure(status=429, body=rpc(429, "The request exceeds the token limit."))
    found = await diagnoses(gemini, failure, model.invoke, model.ainvoke)
    assert [each.kind for each in found] == [Kind.UNKNOWN_429] * 2


@pytest.mark.parametrize(
    "api", [{}, pytest.param({"use_interactions_api": True}, marks=needs_interactions)]
)
def test_silence_is_network(gemini, api):
    gemini.script(Reply(silence=60))
    with pytest.raises(Exception) as raised:
        chat(timeout=0.2, **api).invoke("Hi")
    assert classify(raised.value).kind is Kind.NETWORK


def test_an_error_in_the_middle_of_a_stream_is_read(gemini):
    gemini.script(Reply("Half an answer", then=Failure("daily_quota")))
    with pytest.raises(Exception) as raised:
        list(chat().stream("Hi"))
    assert classify(raised.value).kind is Kind.DAILY_QUOTA


@needs_interactions
@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (interactions_limit("5 requests per minute"), Kind.RATE_LIMIT),
        (interactions_limit("0 requests per day"), Kind.ZERO_QUOTA),
        (interactions("quota_exceeded", "None left."), Kind.DAILY_QUOTA),
        (interactions("rate_limit_exceeded", "Over the token limit."), Kind.RATE_LIMIT),
        (interactions("rate_limited_anew", "No."), Kind.UNKNOWN_429),
        (interactions("payment_required", "Top up."), Kind.BILLING),
        (interactions("gateway_timeout", "Too slow."), Kind.OVERLOADED),
        (interactions("service_unavailable", "Busy."), Kind.OVERLOADED),
        (interactions("model_not_found", "No."), Kind.MODEL_UNAVAILABLE),
        (interactions("not_found", "No such result."), Kind.BAD_REQUEST),
        (interactions("malformed_function_call", "Stopped."), Kind.OTHER),
    ],
    ids=json.dumps,
)
def test_an_interactions_event_is_read_by_its_code_whatever_langchain_made_of_it(
    gemini, body, kind
):
    gemini.script(Reply("Half an answer", then=Failure(status=500, body=body)))
    with pytest.raises(Exception) as raised:
        list(chat(use_interactions_api=True).stream("Hi"))
    found = classify(raised.value)
    assert (found.kind, found.code, found.message) == (kind, *reversed(body["error"].values()))
