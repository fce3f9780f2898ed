"""What all the attempts of a `with_retry` or a `with_fallbacks` share: a deadline, and caps."""

from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager, nullcontext
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import Runnable

from gemini_quota import QuotaGuard
from gemini_quota._integration import deadline_of, has_caller_cap, one_deadline
from langchain_gemini_quota import _caps
from langchain_gemini_quota._chain import guarded_models


class Attempts:
    """A mixin under which every model call for one input counts its deadline from one moment."""

    @cached_property
    def _guards(self) -> list[QuotaGuard]:
        return [model.guard for model in guarded_models(self)]

    @contextmanager
    def _attempts(self) -> Iterator[None]:
        timed = next(filter(deadline_of, self._guards), None)
        with one_deadline(timed) if timed else nullcontext(), _caps.noting([]):
            yield

    def _takes_inputs_apart(self) -> bool:
        return any(deadline_of(guard) or has_caller_cap(guard) for guard in self._guards)

    # Type checkers cannot know which class follows a mixin.
    if not TYPE_CHECKING:

        @property
        def runnables(self) -> Iterator[Any]:
            """The branches of a `with_fallbacks`. After a cap, only those that it counts go on."""
            for branch in super().runnables:
                if not _caps.is_stopped() or guarded_models(branch):
                    yield branch

        def invoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            with self._attempts():
                return super().invoke(input, config, **kwargs)

        async def ainvoke(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            with self._attempts():
                return await super().ainvoke(input, config, **kwargs)

        # LangChain turns to a fallback only until a stream's first chunk.

        def stream(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            with closing(super().stream(input, config, **kwargs)) as chunks:
                with self._attempts():
                    first = list(islice(chunks, 1))
                yield from first
                yield from chunks

        async def astream(self, input: Any, config: Any = None, **kwargs: Any) -> Any:
            async with aclosing(super().astream(input, config, **kwargs)) as chunks:
                try:
                    with self._attempts():
                        first = await anext(chunks)
                except StopAsyncIteration:
                    return
                yield first
                async for chunk in chunks:
                    yield chunk

        # LangChain's batch makes every input's first attempt before any second one. Under a
        # deadline or a cap we use the plain batch instead, which calls `invoke` for each input.

        def batch(self, *args: Any, **kwargs: Any) -> Any:
            if self._takes_inputs_apart():
                return Runnable.batch(self, *args, **kwargs)
            return super().batch(*args, **kwargs)

        async def abatch(self, *args: Any, **kwargs: Any) -> Any:
            if self._takes_inputs_apart():
                return await Runnable.abatch(self, *args, **kwargs)
            return await super().abatch(*args, **kwargs)
