"""What a call takes from the LangChain run that it is part of, and what it tells that run."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any
from uuid import UUID

import msgspec
from langchain_core.callbacks import BaseCallbackManager, BaseRunManager, CallbackManager, Callbacks
from langchain_core.callbacks.manager import ahandle_event, handle_event
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config
from langchain_core.tracers.base import AsyncBaseTracer, BaseTracer
from langchain_core.utils.uuid import uuid7

from gemini_quota import Event
from gemini_quota._integration import REPORT_KEY, Invocation, attributed
from langchain_gemini_quota import _caps
from langchain_gemini_quota._error import GoogleQuotaError

_BLANK = ("pool", "quota_id", "limit")
"""The guard empties these fields in the waits that it announces."""


class InRun(Invocation):
    """An invocation that reports its waits to the run's callbacks and to LangGraph's stream."""

    error = GoogleQuotaError
    converts_errors = True
    run: BaseRunManager | None = None
    """The model's run. Embeddings have none, so they use the run of the step that calls them."""

    def announce(self, wait: Event) -> None:
        self._dispatch(handle_event, wait)

    async def aannounce(self, wait: Event) -> None:
        await self._dispatch(ahandle_event, wait)

    def unwrapped(self, raised: Exception) -> Exception:
        _caps.note(self.failure)
        return super().unwrapped(raised)

    def trace(self, report: dict[str, Any]) -> None:
        """Correct the model's name in the open traces, which are sent again when the run ends."""
        if self.run is None:
            return
        for tracer in self.run.handlers:
            if not isinstance(tracer, BaseTracer | AsyncBaseTracer):
                continue
            if trace := tracer.run_map.get(str(self.run.run_id)):
                trace.extra["metadata"] = trace.metadata | {"ls_model_name": report["model"]}

    def _dispatch(self, handle: Callable[..., Any], wait: Event) -> Any:
        data = {key: value for key, value in msgspec.to_builtins(wait).items() if key not in _BLANK}
        _write_to_graph(data)
        # LangChain's `dispatch_custom_event` would raise when the model is the outermost run.
        run = self.run or _enclosing_run()
        event = "on_custom_event", "ignore_custom_event", REPORT_KEY, data
        return handle(run.handlers, *event, run_id=run.run_id, tags=run.tags, metadata=run.metadata)


def attributed_to(run: BaseRunManager | Callbacks = None) -> AbstractContextManager[None]:
    """A block with the tenant and label in the metadata of this run, or of the step around it."""
    step = ensure_config()
    inherited, own = (getattr(each, "metadata", {}) for each in (step.get("callbacks"), run))
    metadata = inherited | step["metadata"] | own
    return attributed(metadata.get("quota_tenant"), metadata.get("quota_label"))


def planned_run(
    model: BaseChatModel, config: RunnableConfig | None
) -> tuple[BaseRunManager, RunnableConfig]:
    """The run that `model.stream` is about to start, and the config that makes it start that one.

    LangChain does not give `_stream` its run, so the run's id and handlers are fixed beforehand.
    """
    config = ensure_config(config)
    run_id = config["run_id"] = config.get("run_id") or uuid7()
    inherited = config["callbacks"] = get_callback_manager_for_config(config)
    callbacks = CallbackManager.configure(
        inherited, model.callbacks, local_tags=model.tags, local_metadata=model.metadata
    )
    return _run_of(callbacks, run_id), config


def _enclosing_run() -> BaseRunManager:
    step = ensure_config().get("callbacks")
    if isinstance(step, BaseCallbackManager) and step.parent_run_id:
        return _run_of(step, step.parent_run_id)
    return BaseRunManager.get_noop_manager()


def _run_of(callbacks: BaseCallbackManager, run_id: UUID) -> BaseRunManager:
    return BaseRunManager(
        run_id=run_id,
        handlers=callbacks.handlers,
        inheritable_handlers=[],
        tags=callbacks.tags,
        metadata=callbacks.metadata,
    )


def _write_to_graph(wait: dict[str, Any]) -> None:
    # LangGraph is optional, and no graph can be running unless it has been imported.
    if langgraph := sys.modules.get("langgraph.config"):
        with suppress(RuntimeError, KeyError):  # We are outside a graph.
            langgraph.get_stream_writer()({REPORT_KEY: wait})
