"""`quota_aware`: an existing runnable, with every Gemini model in it guarded."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry
from langchain_google_genai import GoogleGenerativeAI

from gemini_quota import QuotaGuard
from gemini_quota._arguments import chosen_guard, model_list
from langchain_gemini_quota import _stock
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._configurable import GuardedConfigurable
from langchain_gemini_quota._error import GoogleQuotaError, UnlessQuota
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._text_model import GuardedTextModel
from langchain_gemini_quota._tree import changed, rewrite, rewrite_parts
from langchain_gemini_quota._unreached import unguarded_models

Input = TypeVar("Input")
Output = TypeVar("Output")

_INSTEAD = (
    "Put QuotaAwareChatModel (or QuotaAwareEmbeddings) in its place where it is created, "
    "or give create_agent middleware=[QuotaMiddleware()]."
)


def quota_aware(
    runnable: Runnable[Input, Output],
    *,
    fallbacks: Sequence[str | Stock] = (),
    guard: QuotaGuard | None = None,
) -> Runnable[Input, Output]:
    """An equivalent runnable whose Gemini calls are guarded. The original is unchanged.

    Only the model's call is ever repeated, so retrievers and tools run once.

    Args:
        fallbacks: Models to try after each one found. A name inherits the settings and the
            credentials of the model that it follows.
        guard: By default `QuotaGuard()`, or the guard that a model has already.

    Raises:
        ValueError: No Gemini model can be reached, as in a closure or a compiled graph.
    """
    if not isinstance(runnable, Runnable):
        raise TypeError(f"quota_aware takes a Runnable; got a {type(runnable).__name__}.")
    guarding = Guarding.of(fallbacks, guard)
    guarded = guarding(runnable)
    left = ", ".join(unguarded_models(guarded))
    if not guarding.reached:
        found = f"cannot replace {left}, which is" if left else "found no Gemini model. It may be"
        raise ValueError(f"quota_aware {found} inside a function or a compiled graph. {_INSTEAD}")
    if left:
        warnings.warn(f"quota_aware cannot replace {left}. {_INSTEAD}", stacklevel=2)
    return cast(Runnable[Input, Output], guarded)


@dataclass(frozen=True)
class Guarding:
    """Guards the models in a runnable, given where in it they stand."""

    default_guard: QuotaGuard
    overrides_guards: bool = False
    fallbacks: Sequence[str | Stock] = ()
    has_fallback: bool = False
    home: str | None = None
    reached: list[QuotaAwareChatModel] = field(default_factory=list)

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
        if isinstance(node, Stock):
            return self._chat_model(QuotaAwareChatModel(model=node, guard=self.default_guard))
        if isinstance(node, QuotaAwareChatModel):
            return self._chat_model(node)
        if isinstance(node, GoogleGenerativeAI):
            return GuardedTextModel.of(node, self(node.client))
        if isinstance(node, RunnableWithFallbacks):
            return self.with_fallbacks(node)
        if isinstance(node, RunnableRetry):
            return self._retry(node)
        if isinstance(node, DynamicRunnable):
            return self._configurable(node)
        return None

    def _chat_model(self, model: QuotaAwareChatModel) -> QuotaAwareChatModel:
        entries, stock = list(model.models), list(model._stock)
        for entry in self.fallbacks:
            added = _stock.sibling(stock[0], entry) if isinstance(entry, str) else entry
            if _identity(added) not in map(_identity, stock):
                entries.append(entry)
                stock.append(added)
        guard = self.default_guard if self.overrides_guards else model.guard
        model = model._with_chain(entries, stock, guard=guard)
        model._has_fallback |= self.has_fallback
        model._home = self.home or model._home
        self.reached.append(model)
        return model

    def with_fallbacks(
        self, node: RunnableWithFallbacks[Any, Any]
    ) -> RunnableWithFallbacks[Any, Any]:
        """A model with a fallback behind it need not wait out a closure."""
        catches = issubclass(GoogleQuotaError, tuple(node.exceptions_to_handle))
        before, home = len(self.reached), self.home
        guarded = []
        for position, runnable in enumerate(node.runnables):
            has_fallback = self.has_fallback or (catches and position < len(node.fallbacks))
            guarded.append(replace(self, has_fallback=has_fallback, home=home)(runnable))
            if home is None and len(self.reached) > before:
                home = _stock.account_of(self.reached[before]._stock[0]).endpoint
        return changed(node, runnable=guarded[0], fallbacks=guarded[1:])

    def _retry(self, node: RunnableRetry[Any, Any]) -> Any:
        guarded = rewrite_parts(node, self._replacement)
        if guarded is node:
            return node
        return changed(guarded, retry_exception_types=UnlessQuota(node.retry_exception_types))

    def _configurable(self, node: DynamicRunnable[Any, Any]) -> Any:
        before = len(self.reached)
        default = self(node.default)
        alternatives = getattr(node, "alternatives", {}).values()
        self(list(alternatives))
        made_on_demand = not all(isinstance(option, Runnable) for option in alternatives)
        if len(self.reached) == before and not made_on_demand:
            return node
        return GuardedConfigurable(
            source=node, default=default, wrap=self.afresh, config=node.config
        )


def _identity(model: Stock) -> object:
    route = _stock.route_of(model, {})
    return route.bucket, route.account
