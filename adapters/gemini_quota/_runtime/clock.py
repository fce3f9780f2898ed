"""The clock through which the package reads time and sleeps, so that tests can replace it."""

import time
from concurrent.futures import Future, InvalidStateError
from contextlib import AbstractContextManager, nullcontext, suppress

from gemini_quota._runtime.threads import wait_for

# A future is the one primitive that any thread can set and both threads and tasks can wait on.
Bell = Future[None]


def ring(bell: Bell) -> None:
    with suppress(InvalidStateError):
        bell.set_result(None)


class Clock:
    """The wall clock. A sleep ends early when its bell rings."""

    def now(self) -> float:
        """Seconds since the epoch."""
        return time.time()

    def monotonic(self) -> float:
        """Seconds for measuring durations. Setting the wall clock does not change them."""
        return time.monotonic()

    def sleep(self, seconds: float, bell: Bell) -> None:
        wait_for(bell, seconds)

    async def asleep(self, seconds: float, bell: Bell) -> None:
        import asyncio

        timer = asyncio.get_running_loop().call_later(seconds, ring, bell)
        try:
            await asyncio.wrap_future(bell)
        finally:
            timer.cancel()

    def running(self) -> AbstractContextManager[None]:
        """Marks a call in progress. A virtual clock stands still unless every such call sleeps."""
        return nullcontext()


WALL_CLOCK = Clock()
