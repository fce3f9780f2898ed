"""The four ways to make a call. Each tries the cache first, and then goes through the guard."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager, closing
from typing import Any

from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.llms.gemini_quota._cache import keep, look_up
from llama_index.llms.gemini_quota._requests import Chat
from llama_index.llms.gemini_quota._stock import outside_loop

from gemini_quota import QuotaError
from gemini_quota._integration import deadline_of, isolated

_LONGEST_HOLD = 60.0
"""The most seconds that an error waits for concurrent calls to reach the cache."""

_under_way: dict[asyncio.Future[None], BaseKVStore] = {}


def run(chat: Chat) -> Any:
    if (hit := chat.drive(look_up(chat))) is not None:
        return hit
    with closing(chat.uploads), chat.own_errors():
        value = outside_loop(lambda: chat.ask(0))
    chat.drive(keep(chat))
    return chat.present(value)


async def arun(chat: Chat) -> Any:
    if (hit := await chat.adrive(look_up(chat))) is not None:
        return hit
    async with _failing_last(chat):
        with closing(chat.uploads), chat.own_errors():
            value = await chat.ask(1)
        await chat.adrive(keep(chat))
    return chat.present(value)


@isolated
def stream(chat: Chat) -> Generator[Any, None, None]:
    if (hit := chat.drive(look_up(chat, as_chunk=True))) is not None:
        yield hit
        return
    with closing(chat.uploads), chat.own_errors():
        chunks = outside_loop(lambda: chat.ask(2))
        with closing(chunks), closing(chat):
            yield from map(chat.present, chunks)
    yield from chat.closing_chunks()
    chat.drive(keep(chat))


@isolated
async def astream(chat: Chat) -> AsyncGenerator[Any, None]:
    if (hit := await chat.adrive(look_up(chat, as_chunk=True))) is not None:
        yield hit
        return
    with closing(chat.uploads), chat.own_errors():
        async with aclosing(await chat.ask(3)) as chunks, aclosing(chat):
            async for chunk in chunks:
                yield chat.present(chunk)
    for chunk in chat.closing_chunks():
        yield chunk
    await chat.adrive(keep(chat))


@asynccontextmanager
async def _failing_last(chat: Chat) -> AsyncIterator[None]:
    """Delays a `QuotaError` until concurrent calls have put their answers in the cache.

    LlamaIndex's jobs drop their other calls at the first error. A refusal comes back at once,
    while the answers that used up the quota are still on the way.
    """
    if chat.cache is None:
        yield
        return
    loop = asyncio.get_running_loop()
    _under_way[ended := loop.create_future()] = chat.cache
    try:
        try:
            yield
        finally:
            del _under_way[ended]
            ended.cancel()
    except QuotaError:
        calls = _under_way.copy().items()
        others = [end for end, to in calls if to is chat.cache and end.get_loop() is loop]
        if others and not deadline_of(chat.guard):
            await asyncio.wait(others, timeout=_LONGEST_HOLD)
        raise
