"""Reading the rest of a stream that has begun, under the call's deadline and within Ctrl-C's reach.

A read cannot be broken off. So a thread or a task of the stream's own reads ahead, and the caller
sleeps until something has arrived.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.drive import adrive, drive
from gemini_quota._runtime.threads import in_thread, running_loop

Chunks = Generator[Any, None, None]
AsyncChunks = AsyncGenerator[Any, None]


def timed(call: Call, chunks: Chunks) -> Chunks:
    return _read_ahead(call, chunks) if call.is_timed or call.scopes or running_loop() else chunks


def atimed(call: Call, chunks: AsyncChunks) -> AsyncChunks:
    return _aread_ahead(call, chunks) if call.is_timed else chunks


class _Inbox:
    """The chunks that have been read, and after them `None` or the error that ended the stream."""

    def __init__(self, call: Call) -> None:
        self._call, self.is_wanted = call, True
        self.items: deque[Any] = deque()

    def put(self, item: object) -> None:
        self.items.append(item)
        self._call.wake()

    def take(self) -> Any:
        self._call.check_job()
        if isinstance(item := self.items.popleft(), Exception):
            raise item
        return item


def _read_ahead(call: Call, chunks: Chunks) -> Chunks:
    def fill() -> None:
        try:
            with closing(chunks):
                for chunk in chunks:
                    if not inbox.is_wanted:
                        break
                    inbox.put(chunk)
            inbox.put(None)
        except Exception as error:
            inbox.put(error)

    inbox = _Inbox(call)
    in_thread(fill)
    try:
        while True:
            if not inbox.items:
                with call.policy.clock.running():  # A virtual clock must wait for the thread.
                    drive(call, call.listen(inbox.items))
            if (chunk := inbox.take()) is None:
                return
            yield chunk
    finally:
        inbox.is_wanted = False


async def _aread_ahead(call: Call, chunks: AsyncChunks) -> AsyncChunks:
    async def fill() -> None:
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    inbox.put(chunk)
            inbox.put(None)
        except Exception as error:
            inbox.put(error)

    inbox = _Inbox(call)
    task = asyncio.create_task(fill())
    try:
        while True:
            if not inbox.items:
                with call.policy.clock.running():
                    await adrive(call, call.listen(inbox.items))
            if (chunk := inbox.take()) is None:
                return
            yield chunk
    finally:
        with suppress(RuntimeError):  # Its loop has been closed.
            task.cancel()
