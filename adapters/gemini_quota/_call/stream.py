"""Reading a reply, chunk by chunk."""

import asyncio
from collections import deque
from concurrent.futures import Future
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.effects import Either, Spawn, Steps


class Stream:
    """A sender's generator of replies, which is sync for a thread and async for a task."""

    def __init__(self, replies: Any, silence: float | None) -> None:
        # Nothing here refers back to the stream, so one that is dropped closes at once.
        self._replies = replies
        self._read = Either(lambda: next(replies, None), lambda: _anext(replies, silence))
        self.reader: Future[None] | None = None
        self._inbox: deque[Any] = deque()

    def next(self, call: Call | None = None) -> Steps[Any]:
        """The next reply, or `None` at the end. With a call, its deadline and Ctrl-C apply.

        A read cannot be broken off. So one thread or task reads ahead, and the caller sleeps.
        """
        if not (call and call.detaches):
            return (yield self._read)
        self.reader = self.reader or (yield Spawn(self._read_ahead(call)))
        yield from call.listen(self._inbox)
        if isinstance(reply := self._inbox.popleft(), Exception):
            raise reply
        return reply

    def close(self) -> Steps[None]:
        if self.reader:
            self.reader.cancel()
        else:
            yield from self._close()

    def _read_ahead(self, call: Call) -> Steps[None]:
        reply: object = True
        while reply and not isinstance(reply, Exception):
            if self.reader and self.reader.cancelled():
                return (yield from self._close())
            try:
                reply = yield self._read
            except Exception as error:
                reply = error
            self._inbox.append(reply)
            call.wake()

    def _close(self) -> Steps[None]:
        yield Either(lambda: self._replies.close(), lambda: self._replies.aclose())


async def _anext(replies: Any, silence: float | None) -> Any:
    async with asyncio.timeout(silence):
        return await anext(replies, None)
