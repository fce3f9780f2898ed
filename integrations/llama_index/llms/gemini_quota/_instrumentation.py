"""What LlamaIndex's instrumentation hears from the guard."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.dispatcher import Dispatcher, active_instrument_tags
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.instrumentation.span import active_span_id

from gemini_quota import Event

_dispatcher = get_dispatcher(__name__)


class QuotaWaitEvent(BaseEvent):
    """A call has begun to wait. `event.wait` says for how many seconds."""

    event: Event

    @classmethod
    def class_name(cls) -> str:
        return "QuotaWaitEvent"


def announce(wait: Event) -> None:
    """Calls the handlers directly, since `Dispatcher.event` would swallow a Ctrl-C during one."""
    event = QuotaWaitEvent(event=wait, tags=active_instrument_tags.get())
    for handler in _handlers(_dispatcher):
        with suppress(Exception):
            handler.handle(event)


def _handlers(dispatcher: Dispatcher) -> Iterator[BaseEventHandler]:
    yield from dispatcher.event_handlers
    if dispatcher.propagate:
        yield from _handlers(dispatcher.parent)


def open_spans() -> list[Any]:
    """OpenInference's spans for this call, which begin with the name of the chain's first model.

    OpenInference reads no model from a response, and overwrites what is set through OpenTelemetry.
    """
    spans = (
        handler.open_spans.get(active_span_id.get() or "")
        for handler in get_dispatcher().span_handlers
        if type(handler).__module__.startswith("openinference.")
    )
    return [span for span in spans if hasattr(span, "__setitem__")]
