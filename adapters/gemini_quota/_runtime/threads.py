"""Keeping blocking work off an event loop, and out of the way of Ctrl-C."""

import contextvars
import functools
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

from gemini_quota._runtime.fork import on_fork

R = TypeVar("R")

_POLL = 0.1


@functools.cache
def _workers() -> ThreadPoolExecutor:
    """Not the loop's own, which may be full of sync calls that wait in line behind ours."""
    return ThreadPoolExecutor(max_workers=16, thread_name_prefix="gemini-quota")


on_fork(child=_workers.cache_clear)


def running_loop() -> Any:
    """`None` outside one. It does not import asyncio, which is slow to load."""
    asyncio = sys.modules.get("asyncio")
    return asyncio and asyncio._get_running_loop()


async def off_loop(blocks: bool, function: Callable[[], R]) -> R:
    if not blocks:
        return function()
    work = functools.partial(contextvars.copy_context().run, function)
    result: R = await running_loop().run_in_executor(_workers(), work)
    return result


def in_background(blocks: bool, function: Callable[..., object], *args: Any) -> None:
    """For work whose caller cannot wait, such as a task that was cancelled."""
    if blocks:
        with suppress(RuntimeError):  # The interpreter is shutting down.
            _workers().submit(contextvars.copy_context().run, function, *args)
            return
    function(*args)


def in_thread(
    function: Callable[[], R], finally_: Callable[[], object] = lambda: None
) -> Future[R]:
    """A thread that nobody has to wait for: to cancel its future is to drop its result."""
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
    """Block. Under `asyncio.run`, Ctrl-C only cancels the task, so inside one we look for that."""
    task = running_loop() and sys.modules["asyncio"].current_task()
    if not task:
        wait([future], timeout=seconds)
        return
    before = task.cancelling()
    while seconds > 0 and not wait([future], timeout=min(seconds, _POLL)).done:
        seconds -= _POLL
        if task.cancelling() > before:
            raise sys.modules["asyncio"].CancelledError
