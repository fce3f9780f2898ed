"""An event loop on which waiting takes no real time, even for code that takes no `clock=`."""

import asyncio
import math
import queue
import selectors
import socket
import threading
import time
from collections.abc import Callable
from datetime import datetime
from time import monotonic as real_time
from typing import Any
from weakref import WeakKeyDictionary

from gemini_quota.testing._clock import START
from gemini_quota.testing._server import listening

Events = list[tuple[selectors.SelectorKey, int]]

# Time moves in whole ticks, which a float holds exactly, so that runs repeat to the last digit.
_TICK = 2**-20
# Virtual time stands still while a thread works, for at most this many real seconds. After that it
# moves at real speed, since the thread may be waiting for a timer.
_THREAD_GRACE = 1.0
# Real seconds for a packet to arrive from anything but a simulator.
_PACKET_GRACE = 0.005
_POLL = 0.002


class VirtualLoop(asyncio.SelectorEventLoop):
    """A loop that jumps to its next timer when no socket is ready and its threads are idle.

    While it runs, `time.time` and `time.monotonic` follow it throughout the process, so the guard,
    the simulator and the SDK need no clock. Use `asyncio.Runner(loop_factory=VirtualLoop)`.
    """

    def __init__(self, start: datetime = START) -> None:
        self._start = start.timestamp()
        self._origin = math.ceil(real_time())
        self._elapsed = 0.0
        self._jobs: dict[asyncio.Future[Any], asyncio.Future[Any]] = {}
        self._busy_since: float | None = None
        self._dialled: WeakKeyDictionary[socket.socket, Any] = WeakKeyDictionary()
        self._uses_network = False
        self._sockets = _Selector(self._wait)
        super().__init__(self._sockets)
        # asyncio's own nanosecond is lost in rounding on a machine that has been up for months.
        self._clock_resolution = _TICK / 16

    @property
    def elapsed(self) -> float:
        """Virtual seconds since the start."""
        return self._elapsed

    def time(self) -> float:
        return self._origin + self._elapsed

    def run_forever(self) -> None:
        before = time.time, time.monotonic
        time.time, time.monotonic = lambda: self._start + self._elapsed, self.time
        try:
            super().run_forever()
        finally:
            time.time, time.monotonic = before

    def close(self) -> None:
        """The SDK starts a task when a client is collected, even in the loop's last turn."""
        while not self.is_running() and not self.is_closed() and (left := asyncio.all_tasks(self)):
            for task in left:
                task.cancel()
            self.run_until_complete(asyncio.wait(left))
        super().close()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """Deliver results in the order in which they were asked for, so that runs repeat."""
        result = self.create_future()
        self._jobs[super().run_in_executor(executor, func, *args)] = result
        return result

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        if address in listening:
            self._dialled[sock] = address
        else:
            self._uses_network = True
            await super().sock_connect(sock, address)

    async def create_connection(
        self, protocol_factory: Any, host: Any = None, port: Any = None, **options: Any
    ) -> Any:
        """Serve a simulator on this loop, over a socket pair.

        With TCP, time could jump while bytes were still on their way.
        """
        sock = options.get("sock")
        accept = listening.get(self._dialled.pop(sock, None) if sock else (host, port))
        if accept is None:
            return await super().create_connection(protocol_factory, host, port, **options)
        if sock:
            sock.close()
        near, far = socket.socketpair()
        try:
            await self.connect_accepted_socket(accept, far)
        except BaseException:
            near.close()
            raise
        return await super().create_connection(protocol_factory, sock=near)

    def _wait(self, timeout: float | None) -> Events:
        """Stands in for the loop's sleep until its next timer."""
        if timeout == 0:
            return self._sockets.ready(0)
        # Check the threads before the sockets: a thread writes to one before it counts as done.
        busy = not all(job.done() for job in self._jobs) or _anyio_is_busy()
        if events := self._sockets.ready(0):
            return events
        if busy:
            return self._wait_for_threads()
        self._busy_since = None
        if self._jobs:
            self._hand_over_results()
        elif timeout is None:
            return self._sockets.ready(None)
        elif self._uses_network and (events := self._sockets.ready(_PACKET_GRACE)):
            return events
        else:
            self._advance(timeout)
        return []

    def _wait_for_threads(self) -> Events:
        began = real_time()
        self._busy_since = self._busy_since or began
        events = self._sockets.ready(_POLL)
        if began - self._busy_since > _THREAD_GRACE:
            self._advance(real_time() - began)
            self._hand_over_results()
        return events

    def _hand_over_results(self) -> None:
        for job in [job for job in self._jobs if job.done()]:
            result = self._jobs.pop(job)
            if job.cancelled():
                result.cancel()
            elif (error := job.exception()) and not result.done():
                result.set_exception(error)
            elif not result.done():
                result.set_result(job.result())

    def _advance(self, seconds: float) -> None:
        self._elapsed += math.ceil(seconds / _TICK) * _TICK


class _Selector(selectors.DefaultSelector):
    def __init__(self, wait: Callable[[float | None], Events]) -> None:
        super().__init__()
        self._wait = wait

    def select(self, timeout: float | None = None) -> Events:
        return self._wait(timeout)

    def ready(self, timeout: float | None) -> Events:
        return super().select(timeout)


def _anyio_is_busy() -> bool:
    """Whether a thread of anyio's has work. FastAPI uses those, and not the loop's executor."""
    inboxes = (getattr(thread, "queue", None) for thread in threading.enumerate())
    return any(isinstance(inbox, queue.Queue) and inbox.unfinished_tasks for inbox in inboxes)
