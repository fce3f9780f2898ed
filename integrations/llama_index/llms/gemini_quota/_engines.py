"""The stream of a query engine or a chat engine keeps the blocks in which it was asked for.

LlamaIndex's default synthesizer calls the model only when its response is read. Its event at the
end of `synthesize` is the one place where we see that response in the caller's context.
"""

from typing import Any

from llama_index.core.base.response.schema import AsyncStreamingResponse, StreamingResponse
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events import BaseEvent
from llama_index.core.response_synthesizers import BaseSynthesizer

from gemini_quota._integration import keeping_blocks


class _KeepBlocks(BaseEventHandler):
    def handle(self, event: BaseEvent, **kwargs: Any) -> None:
        response: Any = getattr(event, "response", None)
        if isinstance(response, StreamingResponse | AsyncStreamingResponse):
            response.response_gen = keeping_blocks(response.response_gen)


def keep_blocks_of_engines() -> None:
    get_dispatcher(BaseSynthesizer.__module__).add_event_handler(_KeepBlocks())
