"""The four ways to make a call. Each tries the cache first, and then goes through the guard."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any

from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota._cache import Cache
from llama_index.llms.gemini_quota._exchange import Answer, Request

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._integration import arun, astream, has_deadline, isolated, run, stream

_LONGEST_HOLD = 60.0
"""The most seconds that an error waits for concurrent calls to reach the cache."""

_under_way: dict[asyncio.Future[None], BaseKVStore] = {}


class Call:
    def __init__(self, guard: QuotaGuard, store: BaseKVStore | None, request: Request) -> None:
        self._guard, self._store, self._request = guard, store, request
        self._last: Any = None
        self._reported: Answer | None = None

    def run(self) -> Any:
        cache = self._cache(streaming=False)
        if not (answer := cache and cache.get()):
            answer = run(self._guard, self._request)
            if cache:
                cache.put(answer)
        return self._request.present(answer)

    async def arun(self) -> Any:
        cache = self._cache(streaming=False)
        if not (answer := cache and await cache.aget()):
            async with self._failing_last():
                answer = await arun(self._guard, self._request)
                if cache:
                    await cache.aput(answer)
        return self._request.present(answer)

    @isolated
    def stream(self) -> Generator[Any, None, None]:
        cache = self._cache(streaming=True)
        if hit := cache and cache.get():
            yield self._request.present(hit)
            return
        with self._with_partial(), closing(stream(self._guard, self._request)) as answers:
            for answer in answers:
                yield from self._chunks(answer)
        if cache and self._reported:
            cache.put(self._reported)

    @isolated
    async def astream(self) -> AsyncGenerator[Any, None]:
        cache = self._cache(streaming=True)
        if hit := cache and await cache.aget():
            yield self._request.present(hit)
            return
        with self._with_partial():
            async with aclosing(astream(self._guard, self._request)) as answers:
                async for answer in answers:
                    for chunk in self._chunks(answer):
                        yield chunk
        if cache and self._reported:
            await cache.aput(self._reported)

    def _cache(self, *, streaming: bool) -> Cache | None:
        if self._store is None:
            return None
        return Cache(self._store, self._guard, self._request, streaming=streaming)

    def _chunks(self, answer: Answer) -> Iterator[Any]:
        if answer.report:
            self._reported = answer
        if (chunk := self._request.present(answer, self._last)) is not None:
            self._last = chunk
            yield chunk

    @contextmanager
    def _with_partial(self) -> Iterator[None]:
        try:
            yield
        except QuotaError as error:
            if self._last is not None:
                error.partial = self._request.partial(self._last, error.partial)
            raise

    @asynccontextmanager
    async def _failing_last(self) -> AsyncIterator[None]:
        """Delays a `QuotaError` until concurrent calls have put their answers in the cache.

        LlamaIndex's jobs drop their other calls at the first error. A refusal comes back at once,
        while the answers that used up the quota are still on the way.
        """
        if self._store is None:
            yield
            return
        loop = asyncio.get_running_loop()
        _under_way[ended := loop.create_future()] = self._store
        try:
            try:
                yield
            finally:
                del _under_way[ended]
                ended.cancel()
        except QuotaError:
            calls = _under_way.copy().items()
            others = [end for end, to in calls if to is self._store and end.get_loop() is loop]
            if others and not has_deadline(self._guard):
                await asyncio.wait(others, timeout=_LONGEST_HOLD)
            raise
