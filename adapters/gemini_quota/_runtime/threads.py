"""Keeping blocking work off an event loop, and out of the way of Ctrl-C."""

import contextvars
import functools
import gc
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from gemini_quota._runtime.fork import on_fork

R = TypeVar("R")

_POLL = 0.1
"""Seconds between looks for a Ctrl-C. People take a tenth of a second as immediate."""


@functools.cache
def _workers() -> ThreadPoolExecutor:
    """Our own pool, because the loop's may be full of sync calls that are waiting for ours."""
    return ThreadPoolExecutor(max_workers=16, thread_name_prefix="gemini-quota")


on_fork(child=_workers.cache_clear)


_collector = threading.local()
gc.callbacks.append(lambda phase, _: setattr(_collector, "is_running", phase == "start"))


def in_garbage_collection() -> bool:
    """Whether the collector has broken into this thread, which may then hold any of our locks."""
    return getattr(_collector, "is_running", False)


def running_loop() -> Any:
    """Return the running event loop or `None`, without the slow import of asyncio."""
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


async def off_loop(blocks: bool, function: Callable[[], R]) -> R:
    if not blocks:
        return function()
    work = functools.partial(contextvars.copy_context().run, function)
    result: R = await running_loop().run_in_executor(_workers(), work)
    return result


def in_background(blocks: bool, function: Callable[..., object], *args: Any) -> None:
    """Run work that its caller cannot wait for, as when a task has been cancelled."""
    if blocks:
        with suppress(RuntimeError):  # The interpreter is shutting down.
            _workers().submit(contextvars.copy_context().run, function, *args)
            return
    function(*args)


def in_thread(
    function: Callable[[], R], finally_: Callable[[], object] = lambda: None
) -> Future[R]:
    """Run a function on a daemon thread. Cancelling its future drops its result."""
    future: Future[R] = Future()

    def work() -> None:
        with suppress(InvalidStateError):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            finally:
                finally_()

    run = contextvars.copy_context().run
    threading.Thread(target=run, args=[work], name="gemini-quota", daemon=True).start()
    return future


def wait_for(future: Future[Any], seconds: float) -> None:
    """Block until a future is done, or until Ctrl-C cancels the task that is blocked here."""
    if not (task := running_loop() and sys.modules["asyncio"].current_task()):
        wait([future], timeout=seconds)
        return
    before = task.cancelling()
    while seconds > 0 and not wait([future], timeout=min(seconds, _POLL)).done:
        seconds -= _POLL
        if task.cancelling() > before:
            raise sys.modules["asyncio"].CancelledError
