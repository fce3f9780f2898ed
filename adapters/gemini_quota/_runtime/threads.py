"""Keeping blocking work off an event loop."""

import asyncio
import contextvars
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gemini_quota._runtime.fork import on_fork

R = TypeVar("R")


@functools.cache
def _workers() -> ThreadPoolExecutor:
    """Not the loop's own, which may be full of sync calls that wait in line behind ours."""
    return ThreadPoolExecutor(max_workers=4, thread_name_prefix="gemini-quota")


on_fork(child=_workers.cache_clear)


def in_event_loop() -> bool:
    return asyncio._get_running_loop() is not None


async def off_loop(blocks: bool, function: Callable[..., R], *args: Any) -> R:
    if not blocks:
        return function(*args)
    work = functools.partial(contextvars.copy_context().run, function, *args)
    return await asyncio.get_running_loop().run_in_executor(_workers(), work)


def in_background(blocks: bool, function: Callable[..., object], *args: Any) -> None:
    """For cleaning up after a task that was cancelled, and so cannot wait."""
    if blocks:
        _workers().submit(contextvars.copy_context().run, function, *args)
    else:
        function(*args)


def outside_loop(function: Callable[..., R], *args: Any) -> R:
    """Call a blocking function that cannot stand a running event loop, and wait for it."""
    if not in_event_loop():
        return function(*args)
    with ThreadPoolExecutor(max_workers=1) as thread:
        return thread.submit(contextvars.copy_context().run, function, *args).result()
