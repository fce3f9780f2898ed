"""What a call tells the LangChain run that it is part of."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from langchain_core.callbacks import BaseCallbackManager, BaseRunManager
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.runnables import ensure_config
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer

from gemini_quota import Event
from gemini_quota._integration import REPORT_KEY, Exchange, T


class InRun(Exchange[T]):
    """Its waits go to the run's callbacks, and so to `astream_events`, and to LangGraph."""

    run: BaseRunManager | None = None
    """Its own. Embeddings have none, and use that of the step that they are in."""

    def announce(self, wait: Event) -> None:
        self._dispatch(handle_event, wait)

    async def aannounce(self, wait: Event) -> None:
        await self._dispatch(ahandle_event, wait)

    def name_in_traces(self, model: str) -> None:
        """A trace is given its model's name before the call, but is sent again after it."""
        if self.run is None:
            return
        for tracer in self.run.handlers:
            if not isinstance(tracer, BaseTracer | AsyncBaseTracer):
                continue
            if trace := tracer.run_map.get(str(self.run.run_id)):
                trace.extra["metadata"] = trace.metadata | {"ls_model_name": model}

    def _dispatch(self, handle: Callable[..., Any], wait: Event) -> Any:
        """`dispatch_custom_event` would raise where the model is the outermost run."""
        _write_to_graph(wait)
        run = self.run or _enclosing_run()
        event = "on_custom_event", "ignore_custom_event", REPORT_KEY, msgspec.to_builtins(wait)
        return handle(run.handlers, *event, run_id=run.run_id, tags=run.tags, metadata=run.metadata)


def _enclosing_run() -> BaseRunManager:
    step = ensure_config().get("callbacks")
    if not (isinstance(step, BaseCallbackManager) and step.parent_run_id):
        return BaseRunManager.get_noop_manager()
    return BaseRunManager(
        run_id=step.parent_run_id,
        handlers=step.handlers,
        inheritable_handlers=[],
        tags=step.tags,
        metadata=step.metadata,
    )


def _write_to_graph(wait: Event) -> None:
    # LangGraph is optional, and no graph can be running unless it has been imported.
    if langgraph := sys.modules.get("langgraph.config"):
        with suppress(RuntimeError, KeyError):  # We are outside a graph.
            langgraph.get_stream_writer()({REPORT_KEY: msgspec.to_builtins(wait)})
