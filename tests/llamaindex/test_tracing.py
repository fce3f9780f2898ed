"""What callbacks and instrumentation see of a call that was retried."""

import json

import pytest
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler, TokenCountingHandler
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.span_handlers import SimpleSpanHandler
from llama_index.core.types import PydanticProgramMode
from llama_index.embeddings.gemini_quota import QuotaAwareEmbedding
from llama_index.embeddings.google_genai import GoogleGenAIEmbedding
from llama_index.llms.gemini_quota import QuotaAwareLLM, QuotaWaitEvent
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from gemini_quota.testing import Failure
from tests.llamaindex.app import PREDICTIONS, City, call, collect, forms, stock
from tests.names import EMBEDDING, FLASH, PRO


class Recorder(BaseEventHandler):
    events: list = []  # noqa: RUF012 (pydantic copies it)
    spans: SimpleSpanHandler

    def handle(self, event, **kwargs):
        self.events.append(event)

    def take(self):
        """The names of the events and of the spans' methods since the last time."""
        spans = self.spans.completed_spans + self.spans.dropped_spans
        methods = [span.id_.partition("-")[0].partition(".")[2] for span in spans]
        events = [event.class_name() for event in self.events]
        for seen in (self.events, self.spans.completed_spans, self.spans.dropped_spans):
            seen.clear()
        return events, methods


@pytest.fixture
def trace(monkeypatch):
    recorder = Recorder(spans=SimpleSpanHandler())
    monkeypatch.setattr(get_dispatcher(), "event_handlers", [recorder])
    monkeypatch.setattr(get_dispatcher(), "span_handlers", [recorder.spans])
    return recorder


@pytest.mark.parametrize("method", forms("chat") + forms("complete") + PREDICTIONS)
async def test_instrumentation_sees_one_call_and_each_token_once(gemini, llm, trace, method):
    gemini.script(Failure("rate_limit"), Failure("daily_quota"))
    chunks = await collect(call(llm, method))

    events, spans = trace.take()
    assert len(gemini.requests) == 3
    assert spans == [method]
    if method not in PREDICTIONS:
        kind = "LLMChat" if "chat" in method else "LLMCompletion"
        tokens = [f"{kind}InProgressEvent"] * len(chunks) if "stream" in method else []
        assert events == [f"{kind}StartEvent", "QuotaWaitEvent", *tokens, f"{kind}EndEvent"]


async def test_a_call_with_tools_is_traced_like_the_stock_models(gemini, llm, trace):
    await call(stock(PRO), "achat_with_tools")
    theirs = trace.take()
    gemini.script(Failure("daily_quota"))
    await call(llm, "achat_with_tools")
    assert trace.take() == theirs


@pytest.mark.parametrize("method", ["get_text_embedding_batch", "aget_text_embedding_batch"])
async def test_embedding_is_traced_like_the_stock_models(gemini, guard, trace, method):
    texts = [f"Text {n}" for n in range(25)]
    await collect(getattr(GoogleGenAIEmbedding(EMBEDDING), method)(texts))
    theirs = trace.take()
    gemini.script(Failure("rate_limit"))
    await collect(getattr(QuotaAwareEmbedding(EMBEDDING, guard=guard), method)(texts))
    events, spans = trace.take()
    assert sorted(events) == sorted([*theirs[0], "QuotaWaitEvent"])
    assert sorted(spans) == sorted(theirs[1])


@pytest.mark.parametrize("method", forms("chat") + PREDICTIONS)
async def test_a_wait_is_announced_as_it_begins(gemini, llm, clock, trace, method):
    gemini.script(Failure("rate_limit", retry_after=7))
    began = clock.now()

    await collect(call(llm, method))

    (wait,) = [each for each in trace.events if isinstance(each, QuotaWaitEvent)]
    assert (wait.event.model, wait.event.kind) == (PRO, "rate_limit")
    assert 7 <= wait.event.wait < 10
    assert wait.event.time.timestamp() - began < 1
    assert json.loads(wait.model_dump_json())["event"]["detail"] == wait.event.detail


@pytest.mark.parametrize("method", forms("chat") + forms("complete"))
async def test_tokens_are_counted_once_as_the_server_reports_them(gemini, guard, method):
    counter = TokenCountingHandler()
    manager = CallbackManager([counter])
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, callback_manager=manager)
    gemini.script(Failure("daily_quota"), "Twelve chars")

    await collect(call(llm, method, "A question of some length."))

    (count,) = counter.llm_token_counts
    assert count.prompt_token_count == gemini.answered[0].input_tokens
    assert count.completion_token_count == 3


def test_the_handlers_of_every_configured_model_see_the_call_once(gemini, guard):
    first, second = TokenCountingHandler(), TokenCountingHandler()
    pro = stock(PRO, callback_manager=CallbackManager([first]))
    flash = stock(FLASH, callback_manager=CallbackManager([first, second]))
    gemini.script(Failure("daily_quota"))

    QuotaAwareLLM(models=[pro, flash], guard=guard).complete("Hello")

    assert len(first.llm_token_counts) == len(second.llm_token_counts) == 1
    assert pro.callback_manager.handlers == [first]


def test_the_global_callback_manager_sees_the_call(gemini, guard, settings):
    counter = TokenCountingHandler()
    settings.callback_manager = CallbackManager([counter])
    QuotaAwareLLM(PRO, guard=guard).complete("Hello")
    assert len(counter.llm_token_counts) == 1


def test_no_trace_or_log_holds_the_key(gemini, guard, trace, caplog):
    caplog.set_level("DEBUG")
    debug = LlamaDebugHandler(print_trace_on_end=False)
    manager = CallbackManager([debug])
    llm = QuotaAwareLLM(guard=guard, api_key="my-secret", callback_manager=manager)
    body = {"error": {"code": 429, "message": "Quota exceeded.", "status": "RESOURCE_EXHAUSTED"}}
    gemini.script(Failure(status=429, body=body), Failure("daily_quota"))

    llm.complete("Hello")

    assert gemini.answered[0].key == "my-secret"
    assert trace.events and debug.get_events() and caplog.text
    assert "my-secret" not in f"{trace.events}{debug.get_events()}{caplog.text}"


@pytest.mark.parametrize("method", forms("chat") + forms("complete"))
async def test_end_events_name_the_model_that_answered(gemini, guard, trace, method):
    debug = LlamaDebugHandler(print_trace_on_end=False)
    llm = QuotaAwareLLM(models=[PRO, FLASH], guard=guard, callback_manager=CallbackManager([debug]))
    gemini.script(Failure("daily_quota"))

    await collect(call(llm, method))

    payload = debug.get_events()[-1].payload
    for response in trace.events[-1].response, payload.get("response") or payload["completion"]:
        assert response.additional_kwargs["gemini_quota"]["model"] == FLASH


@pytest.mark.parametrize("method", forms("chat") + PREDICTIONS[:2])
async def test_openinference_names_the_model_that_answered(gemini, llm, trace, method):
    instrumentor = pytest.importorskip("openinference.instrumentation.llama_index")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    gemini.script(Failure("daily_quota"))

    instrumentor.LlamaIndexInstrumentor().instrument(tracer_provider=provider)
    try:
        await collect(call(llm, method))
    finally:
        instrumentor.LlamaIndexInstrumentor().uninstrument()

    (span,) = exporter.get_finished_spans()
    assert span.attributes["llm.model_name"] == FLASH


@pytest.mark.parametrize("method", [*forms("chat"), "complete", "acomplete"])
async def test_a_structured_llm_carries_the_report(gemini, llm, method):
    gemini.script(Failure("daily_quota"))
    *_, last = await collect(call(llm.as_structured_llm(City), method))
    report = last.additional_kwargs["gemini_quota"]
    assert isinstance(last.raw, City)
    assert (report["model"], report["attempts"]) == (FLASH, 2)
    assert report["cost"] == pytest.approx(gemini.bill, rel=0.01)


@pytest.mark.parametrize("method", forms("chat"))
async def test_a_structured_llm_carries_the_report_of_a_program_too(gemini, llm, method):
    gemini.script('{"name": "Oslo", "country": "Norway"}')
    llm.pydantic_program_mode = PydanticProgramMode.LLM
    *_, last = await collect(call(llm.as_structured_llm(City), method))
    assert (last.raw.name, last.additional_kwargs["gemini_quota"]["model"]) == ("Oslo", PRO)
