"""The four ways to make a call. Each tries the cache first, and then goes through the guard."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from contextlib import aclosing, asynccontextmanager, closing, contextmanager
from typing import Any

from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota._cache import Cache
from llama_index.llms.gemini_quota._requests import Chat
from llama_index.llms.gemini_quota._stock import outside_loop

from gemini_quota import QuotaError
from gemini_quota._integration import deadline_of, isolated

_LONGEST_HOLD = 60.0
"""The most seconds that an error waits for concurrent calls to reach the cache."""

_under_way: dict[asyncio.Future[None], BaseKVStore] = {}


class Call:
    def __init__(self, store: BaseKVStore | None, chat: Chat) -> None:
        self._store, self._chat = store, chat
        self._cache = None if store is None else Cache(store, chat)
        self._last: Any = None

    def run(self) -> Any:
        chat, cache = self._chat, self._cache
        if cache and (hit := cache.get()) is not None:
            return hit
        with self._running():
            value = outside_loop(lambda: chat.ask(0))
        if cache:
            cache.put()
        return chat.present(value)

    async def arun(self) -> Any:
        chat, cache = self._chat, self._cache
        if cache and (hit := await cache.aget()) is not None:
            return hit
        async with self._failing_last():
            with self._running():
                value = await chat.ask(1)
            if cache:
                await cache.aput()
        return chat.present(value)

    @isolated
    def stream(self) -> Generator[Any, None, None]:
        chat, cache = self._chat, self._cache
        if cache and (hit := cache.get(as_chunk=True)) is not None:
            yield hit
            return
        with self._running(), closing(outside_loop(lambda: chat.ask(2))) as chunks, closing(chat):
            for self._last in chunks:
                yield chat.present(self._last)
        yield from chat.closing_chunks(self._last)
        if cache:
            cache.put()

    @isolated
    async def astream(self) -> AsyncGenerator[Any, None]:
        chat, cache = self._chat, self._cache
        if cache and (hit := await cache.aget(as_chunk=True)) is not None:
            yield hit
            return
        with self._running():
            async with aclosing(await chat.ask(3)) as chunks, aclosing(chat):
                async for self._last in chunks:
                    yield chat.present(self._last)
        for chunk in chat.closing_chunks(self._last):
            yield chunk
        if cache:
            await cache.aput()

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with closing(self._chat.uploads), self._chat.own_errors():
                yield
        except QuotaError as error:
            if self._last is not None:
                error.partial = self._chat.partial(self._last, error.partial)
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
            if others and not deadline_of(self._chat.guard):
                await asyncio.wait(others, timeout=_LONGEST_HOLD)
            raise
