"""What each kind of runnable needs for the Gemini models in it to be guarded."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_core.runnables.retry import RunnableRetry
from langchain_google_genai import GoogleGenerativeAI, GoogleGenerativeAIEmbeddings

from gemini_quota import QuotaGuard
from gemini_quota._integration import chosen_guard, model_list
from langchain_gemini_quota import _stock
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._configurable import GuardedConfigurable, alternatives_of
from langchain_gemini_quota._embeddings import QuotaAwareEmbeddings
from langchain_gemini_quota._error import GoogleQuotaError, UnlessQuota, with_network_error
from langchain_gemini_quota._history import with_inner
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._text_model import GuardedTextModel
from langchain_gemini_quota._tree import changed, rewrite, rewrite_parts


@dataclass(frozen=True)
class Guarding:
    """Guards the models in a runnable, given where in it they stand."""

    default_guard: QuotaGuard
    overrides_guards: bool = False
    fallbacks: Sequence[str | Stock] = ()
    has_fallback: bool = False
    home: str | None = None
    reached: list[str | None] = field(default_factory=list)
    """The endpoint of each chat model guarded, or `None` for one that only a call will choose."""

    @classmethod
    def of(cls, fallbacks: Sequence[str | Stock] | None, guard: QuotaGuard | None) -> "Guarding":
        entries = model_list("fallbacks", () if fallbacks is None else fallbacks, Stock)
        return cls(chosen_guard(guard), guard is not None, entries)

    def __call__(self, runnable: Any) -> Any:
        return rewrite(runnable, self._replacement)

    def afresh(self, runnable: Any) -> Any:
        """For runnables that turn up call by call, which `reached` must not collect for ever."""
        return replace(self, reached=[])(runnable)

    def _replacement(self, node: Any) -> Any:
        match node:
            case Stock():
                # Under its old name, by which traces and event filters know it.
                name = node.get_name()
                return self(QuotaAwareChatModel(model=node, guard=self.default_guard, name=name))
            case QuotaAwareChatModel():
                return self._chat_model(node)
            case GoogleGenerativeAI():
                return GuardedTextModel.of(node, self(node.client))
            case GoogleGenerativeAIEmbeddings():
                return QuotaAwareEmbeddings(model=node, guard=self.default_guard)
            case RunnableWithFallbacks():
                return self.with_fallbacks(node)
            case RunnableRetry():
                return self._retry(node)
            case RunnableWithMessageHistory():
                return with_inner(node, self)
            case DynamicRunnable():
                return self._configurable(node)
        return self._init_model(node)

    def _chat_model(self, model: QuotaAwareChatModel) -> QuotaAwareChatModel:
        guard = self.default_guard if self.overrides_guards else model.guard
        model = model._followed_by(self.fallbacks, guard)
        model._has_fallback |= self.has_fallback
        model._home = self.home or model._home
        self.reached.append(_stock.account_of(model._stock[0]).endpoint)
        return model

    def with_fallbacks(
        self, node: RunnableWithFallbacks[Any, Any]
    ) -> RunnableWithFallbacks[Any, Any]:
        """A model with a fallback behind it need not wait out a closure."""
        handled = with_network_error(tuple(node.exceptions_to_handle))
        catches = issubclass(GoogleQuotaError, handled)
        before, home = len(self.reached), self.home
        guarded = []
        for position, runnable in enumerate(node.runnables):
            has_fallback = self.has_fallback or (catches and position < len(node.fallbacks))
            guarded.append(replace(self, has_fallback=has_fallback, home=home)(runnable))
            home = home or next(filter(None, self.reached[before:]), None)
        if all(new is old for new, old in zip(guarded, node.runnables, strict=True)):
            return node
        first, *rest = guarded
        return changed(node, runnable=first, fallbacks=rest, exceptions_to_handle=handled)

    def _retry(self, node: RunnableRetry[Any, Any]) -> Any:
        guarded = rewrite_parts(node, self._replacement)
        if guarded is node:
            return node
        return changed(guarded, retry_exception_types=UnlessQuota(node.retry_exception_types))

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
            source=node, default=default, wrap=self.afresh, config=node.config
        )

    def _init_model(self, node: Any) -> Any:
        # `langchain` is optional, and an application that has such a model has imported it.
        module = sys.modules.get("langchain.chat_models.base")
        if not (module and isinstance(node, module._ConfigurableModel)):
            return None
        from langchain_gemini_quota._init_model import GuardedInitModel, may_be_gemini

        if not may_be_gemini(node):
            return node
        self.reached.append(None)
        return GuardedInitModel(node, self.afresh)
