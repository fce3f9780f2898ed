"""`quota_aware`: an existing runnable, with every Gemini model in it guarded."""

from collections.abc import Sequence
from typing import Any, TypeVar, overload

from langchain_core.runnables import Runnable

from gemini_quota import QuotaGuard
from langchain_gemini_quota._chat import QuotaAwareChatModel
from langchain_gemini_quota._derived import derived
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._stock import Stock

Same = TypeVar("Same", bound=Runnable[Any, Any])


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

    Only the model's call is ever repeated, so retrievers and tools run once. A model inside a
    function, a compiled graph or a vector store is out of its reach, and stays unguarded.

    Args:
        fallbacks: Models to try after each one found. A name inherits the settings and the
            credentials of the model that it follows.
        guard: The guard for every model. Without it a guarded model keeps its own, and passes
            it on to its stock fallbacks. Other stock models get `QuotaGuard()`.

    Raises:
        ValueError: The runnable has no Gemini chat or text model within reach.
    """
    if not isinstance(runnable, Runnable):
        raise TypeError(f"quota_aware takes a Runnable; got a {type(runnable).__name__}.")
    installer = GuardInstaller.of(QuotaAwareChatModel, fallbacks, guard)
    guarded = installer(runnable)
    if not installer.reached:
        raise ValueError(
            "quota_aware found no Gemini model. It cannot see one inside a function or a compiled "
            "graph. Put QuotaAwareChatModel in its place where it is created, or give "
            "create_agent middleware=[QuotaMiddleware()]."
        )
    return derived(guarded)
