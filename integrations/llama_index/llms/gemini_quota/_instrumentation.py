"""What LlamaIndex's instrumentation hears from the guard."""

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events import BaseEvent

from gemini_quota import Event

_dispatcher = get_dispatcher(__name__)


class QuotaWaitEvent(BaseEvent):
    """A call has begun to wait. `event.wait` says for how many seconds, and `event.detail` why."""

    event: Event

    @classmethod
    def class_name(cls) -> str:
        return "QuotaWaitEvent"


def announce(wait: Event) -> None:
    _dispatcher.event(QuotaWaitEvent(event=wait))
