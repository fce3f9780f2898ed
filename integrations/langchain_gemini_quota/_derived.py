"""What `bind_tools`, `with_config` and the like return.

Fallbacks added next are guarded, and Ctrl-C ends a batch. In all else they are LangChain's own.
"""

import functools
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableWithFallbacks
from pydantic import BaseModel

from langchain_gemini_quota._batch import InterruptibleBatches
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._error import UnlessQuota
from langchain_gemini_quota._tree import copy_with, rewrite

_CORE = "langchain_core."


class PassesGuardOn(InterruptibleBatches):
    """Goes before a runnable's own class among its bases."""

    # Type checkers keep that class's signatures, which say more.
    if not TYPE_CHECKING:

        def with_fallbacks(self, *args: Any, **kwargs: Any) -> RunnableWithFallbacks[Any, Any]:
            """As in LangChain, after the guard's remedies. Gemini fallbacks share the guard."""
            combined = super().with_fallbacks(*args, **kwargs)
            model = _first_model(self)
            return model._guard_fallbacks(combined) if model else combined

        def with_retry(self, *, retry_if_exception_type: Any = (Exception,), **kwargs: Any) -> Any:
            """As in LangChain, but a `QuotaError` has had its retries."""
            condition: Any = UnlessQuota(retry_if_exception_type)
            return derived(super().with_retry(retry_if_exception_type=condition, **kwargs))

        def bind(self, **kwargs: Any) -> Any:
            return derived(super().bind(**kwargs))

        def with_config(self, *args: Any, **kwargs: Any) -> Any:
            return derived(super().with_config(*args, **kwargs))

        def with_listeners(self, **kwargs: Any) -> Any:
            return derived(super().with_listeners(**kwargs))

        def with_alisteners(self, **kwargs: Any) -> Any:
            return derived(super().with_alisteners(**kwargs))

        def with_types(self, **kwargs: Any) -> Any:
            return derived(super().with_types(**kwargs))


def derived(runnable: Any) -> Any:
    """The same runnable in a class of ours, if it is one of LangChain's own combinations."""
    theirs: Any = type(runnable)
    is_combination = isinstance(runnable, BaseModel) and theirs.__module__.startswith(_CORE)
    if not is_combination or isinstance(runnable, PassesGuardOn):
        return runnable
    ours = copy_with(runnable)
    object.__setattr__(ours, "__class__", _with_guard(theirs))
    return ours


@functools.cache
def _with_guard(theirs: Any) -> type:
    """Under the same name, by which traces and event filters know it."""
    name = (theirs.__pydantic_generic_metadata__["origin"] or theirs).__name__
    return type(name, (PassesGuardOn, theirs), {"__module__": theirs.__module__})


def _first_model(runnable: object) -> ModelChain | None:
    found: list[ModelChain] = []

    def note(part: object) -> object:
        if not isinstance(part, ModelChain):
            return None
        found.append(part)
        return part

    rewrite(runnable, note)
    return found[0] if found else None
