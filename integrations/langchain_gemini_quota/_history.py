"""`RunnableWithMessageHistory`, which hides its runnable in a pair of closures."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory

from langchain_gemini_quota._tree import rewrite_parts


def with_inner(node: RunnableWithMessageHistory, wrap: Callable[[Any], Any]) -> Any:
    """A copy of `node` whose runnable has been through `wrap`."""

    def reopened(part: Any) -> Any:
        # Should LangChain rename the closure, the model is reported as out of reach.
        if not (isinstance(part, RunnableLambda) and part.name == "_call_runnable_sync"):
            return None
        originals = [_held_by(part.func), _held_by(part.afunc)]
        for_sync, for_async = wrapped = list(map(wrap, originals))
        if all(new is old for new, old in zip(wrapped, originals, strict=True)):
            return part

        async def choose_async(_: Any) -> Any:
            return for_async

        return RunnableLambda(lambda _: for_sync, choose_async, name=part.name)

    return rewrite_parts(node, reopened)


def _held_by(function: Any) -> Any:
    (cell,) = function.__closure__
    return cell.cell_contents
