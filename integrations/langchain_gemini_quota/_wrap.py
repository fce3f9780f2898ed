"""`quota_aware`: an existing runnable, with every Gemini model in it guarded."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeVar, overload

from langchain_core.runnables import Runnable

from gemini_quota import QuotaGuard
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._derived import derived
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._unreached import unguarded_models

Same = TypeVar("Same", bound=Runnable[Any, Any])

_HIDDEN = "inside a function, a compiled graph or a vector store"
_INSTEAD = (
    "Put QuotaAwareChatModel (or QuotaAwareEmbeddings) in its place where it is created, "
    "or give create_agent middleware=[QuotaMiddleware()]."
)


@overload
def quota_aware(
    runnable: Stock, *, fallbacks: Sequence[str | Stock] = (), guard: QuotaGuard | None = None
) -> QuotaAwareChatModel: ...


@overload
def quota_aware(
    runnable: Same, *, fallbacks: Sequence[str | Stock] = (), guard: QuotaGuard | None = None
) -> Same: ...


def quota_aware(
    runnable: Any, *, fallbacks: Sequence[str | Stock] = (), guard: QuotaGuard | None = None
) -> Any:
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
    installer = GuardInstaller.of(QuotaAwareChatModel, fallbacks, guard)
    guarded = installer(runnable)
    left = ", ".join(unguarded_models(guarded))
    if not installer.reached:
        found = f"cannot replace {left}, which is" if left else "found no Gemini model. It may be"
        raise ValueError(f"quota_aware {found} {_HIDDEN}. {_INSTEAD}")
    if left:
        warnings.warn(f"quota_aware cannot replace {left}, {_HIDDEN}. {_INSTEAD}", stacklevel=2)
    return derived(guarded)
