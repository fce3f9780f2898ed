"""What a call tells its run: waits for a user interface, and the model for a trace."""

import json
from unittest.mock import Mock

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers import LangChainTracer
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareEmbeddings, quota_aware
from tests.langchain.parts import WAYS, City, ask, spend_the_day
from tests.names import EMBEDDING, FLASH, PRO, wire

REFUSED = Failure("rate_limit", retry_after=5)
HELLO = {"messages": [("user", "Hello")]}


class Listener(BaseCallbackHandler):
    def __init__(self, gemini):
        self.gemini, self.heard = gemini, []

    def on_custom_event(self, name, data, **kwargs):
        self.heard.append((name, data["type"], len(self.gemini.requests)))


@pytest.mark.parametrize("how", [*WAYS, "events"])
async def test_callbacks_hear_of_a_wait_before_the_next_request(gemini, chat, how):
    gemini.script(REFUSED)
    listener = Listener(gemini)
    await ask(chat(PRO), how, config={"callbacks": [listener]})
    assert listener.heard == [("gemini_quota", "wait", 1)]
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]


class Interrupted(BaseCallbackHandler):
    def on_custom_event(self, name, data, **kwargs):
        raise KeyboardInterrupt


@pytest.mark.parametrize("how", ["invoke", "stream"])
async def test_ctrl_c_in_a_callback_ends_the_call(gemini, chat, how):
    gemini.script(REFUSED)
    with pytest.raises(KeyboardInterrupt):
        await ask(chat(PRO), how, config={"callbacks": [Interrupted()]})
    assert wire(gemini) == [(PRO, "rate_limit")]


@pytest.mark.parametrize(
    "shape", ["model", "chain", "structured", "function", "text model", "embeddings"]
)
async def test_wait_is_a_custom_event_of_plain_data(gemini, chat, guard, shape):
    llm = chat(PRO)
    runnable = {
        "model": lambda: llm,
        "chain": lambda: ChatPromptTemplate.from_template("{text}") | llm,
        "structured": lambda: llm.with_structured_output(City),
        "function": lambda: RunnableLambda(lambda text: llm.invoke(text)),
        "text model": lambda: quota_aware(GoogleGenerativeAI(model=PRO), guard=guard),
        "embeddings": lambda: RunnableLambda(
            QuotaAwareEmbeddings(model=EMBEDDING, guard=guard).aembed_query
        ),
    }[shape]()
    gemini.script(REFUSED)
    events = [event async for event in runnable.astream_events("Hello")]
    (wait,) = (event for event in events if event["event"] == "on_custom_event")
    data = wait["data"]
    assert wait["name"] == "gemini_quota"
    assert json.loads(json.dumps(data)) == data
    assert (data["type"], data["kind"]) == ("wait", "rate_limit")
    assert data["wait"] >= 5


@pytest.mark.parametrize("mode", [["custom"], ["custom", "messages"]], ids="+".join)
@pytest.mark.parametrize("sync", [True, False])
async def test_wait_is_in_a_graphs_custom_stream(gemini, chat, mode, sync):
    agent = create_agent(chat(PRO))
    gemini.script(REFUSED)
    if sync:
        parts = list(agent.stream(HELLO, stream_mode=mode))
    else:
        parts = [part async for part in agent.astream(HELLO, stream_mode=mode)]
    (wait,) = (data for kind, data in parts if kind == "custom")
    assert parts[0] == ("custom", wait)
    assert (wait["gemini_quota"]["type"], wait["gemini_quota"]["model"]) == ("wait", PRO)


@pytest.mark.parametrize("how", [*WAYS, "events"])
async def test_trace_names_the_model_that_answered(gemini, chat, how):
    spend_the_day(gemini, PRO)
    tracer = RunCollectorCallbackHandler()
    await ask(chat(), how, config={"callbacks": [tracer], "metadata": {"user": "17"}})
    (run,) = tracer.traced_runs
    assert (run.metadata["ls_model_name"], run.metadata["user"]) == (FLASH, "17")


@pytest.mark.parametrize("how", WAYS)
async def test_openinference_names_the_model_that_answered(gemini, chat, how):
    openinference = pytest.importorskip("openinference.instrumentation.langchain")
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    spend_the_day(gemini, PRO)
    instrumentor = openinference.LangChainInstrumentor()
    instrumentor.instrument(tracer_provider=provider)
    try:
        await ask(chat(), how)
    finally:
        instrumentor.uninstrument()
    assert [span.attributes["llm.model_name"] for span in spans.get_finished_spans()] == [FLASH]


@pytest.mark.parametrize("how", ["invoke", "stream"])
async def test_langsmith_is_sent_the_model_that_answered(gemini, chat, how):
    spend_the_day(gemini, PRO)
    langsmith = Mock()  # Its service, which is no part of the test.
    await ask(chat(), how, config={"callbacks": [LangChainTracer(client=langsmith)]})
    assert langsmith.update_run.call_args.kwargs["extra"]["metadata"]["ls_model_name"] == FLASH
