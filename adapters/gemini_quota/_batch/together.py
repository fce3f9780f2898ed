"""Running thousands of calls at once, so that their rows share jobs, without a thread for each."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import aclosing, suppress
from contextvars import copy_context
from typing import Any, TypeVar

from gemini_quota._batch.receipts import Receipt, give_back, keep, receipts
from gemini_quota._runtime.fork import on_fork
from gemini_quota._runtime.interrupt import Scopes, check_interrupt
from gemini_quota._runtime.threads import running_loop, wait_for

R = TypeVar("R")

MOST_AT_ONCE = 10_000
"""A waiting call holds about 80 kB with its framework's state. More rows go in further rounds."""
_TO_CANCEL = 3.0
"""Seconds that Ctrl-C waits for the calls to tell their callbacks and the ledger."""

_loops: dict[object, asyncio.AbstractEventLoop] = {}
on_fork(child=_loops.clear)


async def as_completed(
    call: Callable[[int], Awaitable[R]], count: int, at_once: int | None = None
) -> AsyncGenerator[tuple[int, R], None]:
    """Yields `call(index)` with its index, for each index below `count`. An error ends the rest."""
    finished: asyncio.Queue[asyncio.Task[R]] = asyncio.Queue()
    running: dict[asyncio.Task[R], tuple[int, list[Receipt]]] = {}
    context, started = copy_context(), 0

    async def run(index: int, own: list[Receipt]) -> R:
        receipts.set(own)
        return await call(index)

    try:
        while running or started < count:
            if started < count and len(running) < (at_once or MOST_AT_ONCE):
                own: list[Receipt] = []
                task = asyncio.create_task(run(started, own), context=context.copy())
                task.add_done_callback(finished.put_nowait)
                running[task], started = (started, own), started + 1
                await asyncio.sleep(0)  # Other work on this loop, such as live chat, goes on.
            else:
                index, own = running.pop(task := await finished.get())
                result = task.result()  # An answer that caused an error is not worth keeping.
                keep(own)
                yield index, result
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        for _, own in running.values():
            give_back(own)


async def together(
    call: Callable[[int], Awaitable[R]],
    count: int,
    at_once: int | None = None,
    earlier: list[Receipt] | None = None,
) -> list[R]:
    """The results in order. If it raises, running it again collects the answers it had received.

    `earlier` holds the receipts of a chain's earlier steps, which are lost with this one.
    """
    results: list[Any] = [None] * count
    kept = [] if earlier is None else earlier
    token, first = receipts.set(kept), len(kept)
    try:
        async with aclosing(as_completed(call, count, at_once)) as completed:
            async for index, result in completed:
                results[index] = result
    except BaseException:
        give_back(kept)
        raise
    finally:
        receipts.reset(token)
    keep(kept[first:])
    return results


def blocking(work: Awaitable[R], scopes: Scopes) -> R:
    """Await this on a loop of ours, for a sync caller. Ctrl-C cancels it."""
    outcome: Future[R] = Future()
    loop, tasks = _loop(), []

    async def run() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:
            outcome.set_exception(error)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
    try:
        while not outcome.done():
            check_interrupt(scopes)
            wait_for(outcome, 0.5)
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        wait_for(outcome, _TO_CANCEL)
        raise
    return outcome.result()


def blocking_items(items: AsyncGenerator[R, None], scopes: Scopes) -> Generator[R, None, None]:
    try:
        while (item := blocking(anext(items, None), scopes)) is not None:
            yield item
    finally:
        with suppress(RuntimeError):  # It is still being cancelled.
            blocking(items.aclose(), scopes)


def _loop() -> asyncio.AbstractEventLoop:
    """It lasts as long as the process, since the SDK's connections belong to one loop.

    Sync code that runs on one of our loops blocks it, and so gets another.
    """
    key = running_loop() if running_loop() in _loops.values() else None
    if key not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(key, loop) is loop:
            threading.Thread(target=loop.run_forever, name="gemini-quota", daemon=True).start()
        else:
            loop.close()
    return _loops[key]
