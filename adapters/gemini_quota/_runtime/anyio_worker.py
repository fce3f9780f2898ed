"""Reaching the task that waits for one of AnyIO's worker threads.

Starlette and FastAPI run each step of a sync generator on such a thread, in a copy of the request's
context that is then thrown away. Neither AnyIO nor asyncio offers a way back to the original, so
this file reads private attributes of both. If a release changes them, nothing is called.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def when_back_in_task(function: Callable[[], object]) -> None:
    """On AnyIO's worker thread, have the waiting task call a function before it goes on.

    The function is not called on any other thread, or if the task is cancelled first.
    """
    if eventloop := sys.modules.get("anyio._core._eventloop"):
        with suppress(AttributeError, RuntimeError):  # A closed loop raises the latter.
            scope = eventloop.threadlocals.current_cancel_scope
            scope._host_task.get_loop().call_soon_threadsafe(_precede_wakeup, scope, function)


def _precede_wakeup(scope: Any, function: Callable[[], object]) -> None:
    with suppress(AttributeError, TypeError, ValueError):
        # The task waits in a shielded scope, and the thread is given that scope or its parent.
        shielded = (each for each in (scope, *scope._child_scopes) if each.shield)
        (task,) = (task for each in shielded for task in each._tasks)
        result = task._fut_waiter
        *_, (wakeup, context) = result._callbacks
        result.remove_done_callback(wakeup)
        result.add_done_callback(lambda _: result.cancelled() or function(), context=context)
        result.add_done_callback(wakeup, context=context)
