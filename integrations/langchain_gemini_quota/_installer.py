"""Replaces the stock Gemini models in each kind of runnable with guarded ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.runnables.retry import RunnableRetry
from langchain_google_genai import GoogleGenerativeAI, GoogleGenerativeAIEmbeddings

from gemini_quota import MemoryStore, QuotaGuard
from gemini_quota._integration import chosen_guard, model_list
from langchain_gemini_quota import _private
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._configurable import GuardedConfigurable, alternatives_of
from langchain_gemini_quota._derived import derived
from langchain_gemini_quota._embeddings import QuotaAwareEmbeddings
from langchain_gemini_quota._error import GoogleQuotaError, UnlessQuota, with_network_error
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._text_model import GuardedTextModel
from langchain_gemini_quota._tree import copy_with, rewrite, rewrite_parts

_UNPLACED = QuotaGuard(store=MemoryStore())
"""Holds a new model until its pool is known, so that the real guard does not adopt a wrong one."""


@dataclass(frozen=True)
class GuardInstaller:
    """Called with a runnable, it returns a copy in which the Gemini models are guarded."""

    chat_model: Callable[..., ModelChain]
    """`QuotaAwareChatModel`, which is passed in because its `with_fallbacks` uses this class."""
    default_guard: QuotaGuard
    overrides_guards: bool = False
    fallbacks: Sequence[str | Stock] = ()
    has_fallback: bool = False
    first: ModelChain | None = None
    """The model for which the runnable is a fallback."""
    reached: list[ModelChain | None] = field(default_factory=list)
    """Each chat model guarded, or `None` for one that only a call will choose."""

    @classmethod
    def of(cls, chat_model: type[ModelChain], fallbacks: Any, guard: QuotaGuard | None) -> Self:
        entries = model_list("fallbacks", () if fallbacks is None else fallbacks, Stock)
        return cls(chat_model, chosen_guard(guard), guard is not None, entries)

    def __call__(self, runnable: Any) -> Any:
        return rewrite(runnable, self._replacement)

    def for_one_call(self, runnable: Any) -> Any:
        """Guard a runnable that was made for one call, without adding its models to `reached`."""
        return replace(self, reached=[])(runnable)

    def after(self, earlier: Sequence[ModelChain | None]) -> Self:
        """The installer for the fallbacks of these models. Stock ones get the first one's guard."""
        first = self.first or next(filter(None, earlier), None)
        return replace(self, first=first, default_guard=first.guard) if first else self

    def _replacement(self, node: Any) -> Any:
        match node:
            case Stock():
                # It keeps the stock model's name, because traces and event filters go by that.
                model = self.chat_model(model=node, guard=_UNPLACED, name=node.get_name())
                return self._chat_model(model, self.default_guard)
            case ModelChain():
                guard = self.default_guard if self.overrides_guards else node.guard
                return self._chat_model(copy_with(node), guard)
            case GoogleGenerativeAI():
                return GuardedTextModel.of(node, self(node.client))
            case GoogleGenerativeAIEmbeddings():
                return QuotaAwareEmbeddings(model=node, guard=self.default_guard)
            case RunnableWithFallbacks():
                return self.with_fallbacks(node)
            case RunnableRetry():
                return self._retry(node)
            case RunnableWithMessageHistory():
                return _private.wrap_inside_history(node, self)
            case DynamicRunnable():
                return self._configurable(node)
        if _private.is_init_model(node) and _private.may_be_gemini(node):
            self.reached.append(None)
            return _private.GuardedInitModel(node, self.for_one_call, self.default_guard)
        return None

    def _chat_model(self, model: ModelChain, guard: QuotaGuard) -> ModelChain:
        model._has_fallback |= self.has_fallback
        if self.first:
            home, own = self.first._first_project(), model._first_project()
            # A fallback with a guard of its own keeps that guard's `pool=` for its project.
            apart = guard is not self.first.guard and own.endpoint == home.endpoint
            model._home = model._home if apart else home
        model = model._with_later_models(self.fallbacks, guard)
        self.reached.append(model)
        return model

    def with_fallbacks(self, node: RunnableWithFallbacks[Any, Any]) -> Any:
        """Guard each branch, and tell its models whether another follows if they give up."""
        handled = with_network_error(tuple(node.exceptions_to_handle))
        catches = issubclass(GoogleQuotaError, handled)
        before, guarded = len(self.reached), []
        for position, runnable in enumerate(node.runnables):
            has_fallback = self.has_fallback or (catches and position < len(node.fallbacks))
            guarded.append(
                replace(self.after(self.reached[before:]), has_fallback=has_fallback)(runnable)
            )
        if all(new is old for new, old in zip(guarded, node.runnables, strict=True)):
            return node
        first, *rest = guarded
        return derived(
            copy_with(node, runnable=first, fallbacks=rest, exceptions_to_handle=handled)
        )

    def _retry(self, node: RunnableRetry[Any, Any]) -> Any:
        guarded = rewrite_parts(node, self._replacement)
        if guarded is node:
            return node
        condition = UnlessQuota(node.retry_exception_types)
        return derived(copy_with(guarded, retry_exception_types=condition))

    def _configurable(self, node: DynamicRunnable[Any, Any]) -> Any:
        before = len(self.reached)
        default = self(node.default)
        for option in alternatives_of(node):
            if isinstance(option, Runnable):
                self(option)
            else:
                self.reached.append(None)
        if len(self.reached) == before:
            return node
        return GuardedConfigurable(
            source=node, default=default, wrap=self.for_one_call, config=node.config
        )
