"""Reading a reply, chunk by chunk."""

import asyncio
from collections import deque
from concurrent.futures import Future
from typing import Any, Protocol

from gemini_quota._call.call import Call
from gemini_quota._call.effects import Either, Spawn, Steps
from gemini_quota._call.spec import Reading


class Reader(Protocol):
    has_ended: bool

    @property
    def reading(self) -> Reading: ...

    def take(self, reply: Any) -> None:
        """Read the next reply. `None` is the end."""


class Stream:
    """A sender's generator of replies, which is sync for a thread and async for a task."""

    def __init__(self, replies: Any, silence: float | None) -> None:
        # Nothing here refers back to the stream, so one that is dropped closes at once.
        self._replies = replies
        self._read = Either(lambda: next(replies, None), lambda: _anext(replies, silence))
        self.ahead: Future[None] | None = None
        self._inbox: deque[bool | Exception] = deque()

    def read_ahead(self, reader: Reader, call: Call) -> Steps[None]:
        """From now on a thread or task reads, and settles the call when the reply ends.

        A read cannot be broken off, so this lets the caller keep its deadline and hear Ctrl-C.
        """
        self.ahead = yield Spawn(self._read_ahead(reader, call))

    def advance(self, reader: Reader) -> Steps[bool]:
        """Have the reader take the next reply. Returns whether there are more."""
        reader.take((yield self._read))
        return not reader.has_ended

    def follow(self, call: Call) -> Steps[bool]:
        """Sleep until the reader has taken the next reply. Returns whether there are more."""
        yield from call.listen(self._inbox)
        if isinstance(has_more := self._inbox.popleft(), Exception):
            raise has_more
        return has_more

    def close(self) -> Steps[None]:
        if self.ahead:
            self.ahead.cancel()
        else:
            yield from self._close()

    def _read_ahead(self, reader: Reader, call: Call) -> Steps[None]:
        has_more: bool | Exception = True
        while has_more is True:
            if self.ahead and self.ahead.cancelled():
                return (yield from self._close())
            try:
                if not (has_more := (yield from self.advance(reader))):
                    yield from call.settle(reader.reading)
            except Exception as error:
                has_more = error
            self._inbox.append(has_more)
            call.wake()

    def _close(self) -> Steps[None]:
        yield Either(lambda: self._replies.close(), lambda: self._replies.aclose())


async def _anext(replies: Any, silence: float | None) -> Any:
    async with asyncio.timeout(silence):
        return await anext(replies, None)
