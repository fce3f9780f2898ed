"""What `bind_tools`, `with_config` and the like return, so that fallbacks added next are guarded.

LangChain's own classes would know nothing of the guard. These differ from them in no other way.
"""

from typing import TYPE_CHECKING, Any

from langchain_core.runnables import (
    RunnableBinding,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.retry import RunnableRetry

from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._error import UnlessQuota
from langchain_gemini_quota._private import ChatModelBinding
from langchain_gemini_quota._tree import rewrite


class PassesGuardOn:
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


class _Binding(PassesGuardOn, ChatModelBinding):
    pass


class _Retry(PassesGuardOn, RunnableRetry[Any, Any]):
    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableRetry.lc_id()


class _Sequence(PassesGuardOn, RunnableSequence[Any, Any]):
    @classmethod
    def lc_id(cls) -> list[str]:
        return RunnableSequence.lc_id()

    def get_name(self, suffix: str | None = None, *, name: str | None = None) -> str:
        """The name by which traces and event filters know it."""
        return super().get_name(suffix, name=name or self.name or RunnableSequence.__name__)


_OURS: dict[type, Any] = {
    ChatModelBinding: _Binding,
    RunnableBinding: _Binding,
    RunnableRetry: _Retry,
    RunnableSequence: _Sequence,
}


def derived(runnable: Any) -> Any:
    """The same runnable in our class, where we have one."""
    if ours := _OURS.get(type(runnable)):
        fields = {name: getattr(runnable, name) for name in ours.model_fields}
        return ours.model_construct(runnable.model_fields_set, **fields)
    return runnable


def _first_model(runnable: object) -> ModelChain | None:
    found: list[ModelChain] = []

    def note(part: object) -> object:
        if not isinstance(part, ModelChain):
            return None
        found.append(part)
        return part

    rewrite(runnable, note)
    return found[0] if found else None
