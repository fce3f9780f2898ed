"""A clock on which waiting takes no real time."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from time import monotonic as real_time

from gemini_quota._runtime.clock import Bell, Clock, ring

START = datetime(2026, 1, 5, 12, tzinfo=UTC)

# When a call has just begun or ended, others are probably about to begin. They get this much
# real time to arrive before the clock jumps.
_GRACE = 0.05


class VirtualClock(Clock):
    """A clock that jumps to the next wake-up whenever every guarded call is asleep.

    Give the same instance to `QuotaGuard` and `FakeGemini`. It serves threads and tasks alike.
    """

    def __init__(self, start: datetime = START) -> None:
        self._start = self._now = start.timestamp()
        self._changed = threading.Condition()
        self._alarms: dict[Bell, float] = {}
        self._calls = 0
        self._held = 0
        self._settled_at = 0.0
        self._ticking = False

    @property
    def elapsed(self) -> float:
        """Virtual seconds since the start."""
        return self._now - self._start

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self.elapsed

    def advance(self, seconds: float) -> None:
        """Move time on by hand."""
        if seconds < 0:
            raise ValueError(f"A clock only moves forward; got {seconds} seconds.")
        with self._changed:
            self._move_to(self._now + seconds)

    def sleep(self, seconds: float, bell: Bell) -> None:
        with self._alarm(seconds, bell):
            bell.result()

    async def asleep(self, seconds: float, bell: Bell) -> None:
        with self._alarm(seconds, bell):
            await asyncio.wrap_future(bell)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._count_call(+1)
        try:
            yield
        finally:
            self._count_call(-1)

    async def _hold_request(self, seconds: float, bell: Bell) -> None:
        """Sleep in the simulator. The call that awaits the response counts as asleep meanwhile."""
        with self._changed:
            self._held += 1
        try:
            await self.asleep(seconds, bell)
        finally:
            with self._changed:
                self._held -= 1

    def _count_call(self, change: int) -> None:
        with self._changed:
            self._calls += change
            self._settled_at = real_time() + _GRACE
            self._changed.notify()

    @contextmanager
    def _alarm(self, seconds: float, bell: Bell) -> Iterator[None]:
        with self._changed:
            self._alarms[bell] = self._now + seconds
            self._alarms_changed()
            if not self._ticking:
                self._ticking = True
                threading.Thread(target=self._tick, name="virtual-clock", daemon=True).start()
        try:
            yield
        finally:
            with self._changed:
                del self._alarms[bell]
                self._alarms_changed()

    def _alarms_changed(self) -> None:
        # The client of a held request may not be asleep: it may be reading a chunk, or hanging up.
        if self._held:
            self._settled_at = real_time() + _GRACE
        self._changed.notify()

    def _tick(self) -> None:
        with self._changed:
            while self._alarms:
                if len(self._alarms) < self._calls or any(bell.done() for bell in self._alarms):
                    self._changed.wait()
                elif (unsettled := self._settled_at - real_time()) > 0:
                    self._changed.wait(unsettled)
                else:
                    self._move_to(min(self._alarms.values()))
            self._ticking = False

    def _move_to(self, moment: float) -> None:
        self._now = max(self._now, moment)
        for bell, due in self._alarms.items():
            if due <= self._now:
                ring(bell)
