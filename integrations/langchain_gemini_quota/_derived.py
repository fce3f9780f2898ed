"""The runnables that `bind_tools`, `with_config` and the like make from a guarded model.

They are subclasses of LangChain's own, which guard any fallback that is added to them later. What
`quota_aware` returns is such a subclass too, of whichever class it was given.
"""

import functools
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.retry import RunnableRetry
from pydantic import BaseModel

from gemini_quota import QuotaGuard
from gemini_quota._integration import is_batch
from langchain_gemini_quota._attempts import Attempts
from langchain_gemini_quota._batch import InterruptibleBatches
from langchain_gemini_quota._chain import ModelChain, guarded_models
from langchain_gemini_quota._error import UnlessQuota
from langchain_gemini_quota._streams import StreamsKeepBlocks
from langchain_gemini_quota._tree import copy_with, rewrite


def _deriving(name: str) -> Any:
    """An override of LangChain's method of this name, whose result passes the guard on too."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return derived(getattr(super(PassesGuardOn, self), name)(*args, **kwargs))

    return method


class PassesGuardOn(StreamsKeepBlocks, InterruptibleBatches):
    """A mixin for a runnable with a guarded model in it. List it before the runnable's class."""

    def _batch_tier_guard(self) -> QuotaGuard | None:
        chains = (model for model in guarded_models(self) if isinstance(model, ModelChain))
        return next((chain.guard for chain in chains if is_batch(chain._names()[0])), None)

    # Type checkers go on seeing LangChain's signatures, which are more precise.
    if not TYPE_CHECKING:
        __or__ = _deriving("__or__")
        __ror__ = _deriving("__ror__")
        pipe = _deriving("pipe")
        bind = _deriving("bind")
        map = _deriving("map")
        configurable_alternatives = _deriving("configurable_alternatives")
        with_config = _deriving("with_config")
        with_listeners = _deriving("with_listeners")
        with_alisteners = _deriving("with_alisteners")
        with_types = _deriving("with_types")

        def with_fallbacks(self, *args: Any, **kwargs: Any) -> RunnableWithFallbacks[Any, Any]:
            """Fall back once the guard's remedies are spent. Gemini fallbacks share the guard."""
            combined = super().with_fallbacks(*args, **kwargs)
            models = guarded_models(self)
            return models[0]._guard_fallbacks(combined) if models else combined

        def with_retry(self, *, retry_if_exception_type: Any = (Exception,), **kwargs: Any) -> Any:
            """Retry as LangChain does, except a `QuotaError`, which has had its retries."""
            condition: Any = UnlessQuota(retry_if_exception_type)
            result = super().with_retry(retry_if_exception_type=condition, **kwargs)
            # A binding puts the retry inside itself.
            return derived(
                rewrite(result, lambda part: derived(part) if _repeats(type(part)) else None)
            )


def derived(runnable: Any) -> Any:
    """A copy that passes the guard on, and whose streams keep their blocks."""
    if not isinstance(runnable, BaseModel) or isinstance(runnable, PassesGuardOn):
        return runnable
    copy = copy_with(runnable)
    object.__setattr__(copy, "__class__", _subclass(type(runnable)))
    return copy


class _Unannounced:
    """Skips a class's hooks for new subclasses, which may register ours or need arguments."""

    def __init_subclass__(cls) -> None:
        pass

    @classmethod
    def __pydantic_init_subclass__(cls) -> None:
        pass


@functools.cache
def _subclass(theirs: Any) -> Any:
    """It has the name of LangChain's class, because traces and event filters go by that name."""
    name = (theirs.__pydantic_generic_metadata__["origin"] or theirs).__name__
    ours = (PassesGuardOn, Attempts) if _repeats(theirs) else (PassesGuardOn,)
    return type(name, (_Unannounced, *ours, theirs), {"__module__": theirs.__module__})


def _repeats(kind: type) -> bool:
    return issubclass(kind, RunnableRetry | RunnableWithFallbacks)
