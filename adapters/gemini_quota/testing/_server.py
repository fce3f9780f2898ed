"""A port on loopback, served by a thread of its own."""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import TypeVar

from gemini_quota._runtime.clock import Bell, Clock, ring
from gemini_quota.testing._connection import App, Connection

R = TypeVar("R")

_HOST = "127.0.0.1"
_BACKLOG = 4_096

listening: dict[tuple[str, int], Callable[[], Connection]] = {}
"""This process's simulators by address, for a `VirtualLoop` to serve its own clients."""


class Server:
    """A server that runs from its construction until `stop`."""

    def __init__(self, port: int, app: App, clock: Clock) -> None:
        try:
            listener = socket.create_server((_HOST, port), backlog=_BACKLOG)
        except OSError as error:
            reason = os.strerror(error.errno or 0)
            message = f"Cannot listen on port {port}: {reason}. Port 0 takes a free one."
            raise OSError(error.errno, message) from None
        # Accepted connections inherit this.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._address = listener.getsockname()
        self.url = f"http://{_HOST}:{self._address[1]}"
        self._connections: set[Connection] = set()
        self._stopping = Bell()
        listening[self._address] = lambda: Connection(app, clock, self._connections)
        self._thread = threading.Thread(
            target=self._run, args=[listener], name="fake-gemini", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        ring(self._stopping)
        self._thread.join()

    def _run(self, listener: socket.socket) -> None:
        with asyncio.Runner(loop_factory=_RealTimeLoop) as runner:
            runner.run(self._listen(listener))

    async def _listen(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        server = await loop.create_server(listening[self._address], sock=listener, backlog=_BACKLOG)
        await asyncio.wrap_future(self._stopping)
        del listening[self._address]
        server.close()
        for connection in self._connections.copy():
            connection.abort()


class _RealTimeLoop(asyncio.SelectorEventLoop):
    """A loop that keeps real time while a `VirtualLoop` has replaced `time.monotonic`."""

    def time(self) -> float:
        return monotonic()


async def unblocking(function: Callable[[], R]) -> R:
    """Run a test's own code, which may block for good, without holding up other requests."""
    if not isinstance(asyncio.get_running_loop(), _RealTimeLoop):
        return function()
    result: Future[R] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(function())
        except BaseException as error:
            result.set_exception(ConnectionAbortedError(repr(error)))
            raise

    threading.Thread(target=work, name="fake-gemini-reply", daemon=True).start()
    return await asyncio.wrap_future(result)
