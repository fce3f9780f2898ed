"""The drivers, for a thread and for a task. They perform a call's effects and decide nothing."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.effects import Announce, Compute, R, Request, Sleep, Steps, UseStore
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.interrupt import check_interrupt, woken_by_interrupt
from gemini_quota._runtime.threads import in_background, in_thread, off_loop, running_loop


@contextmanager
def opened(call: Call, *, in_task: bool, blocks_loop: bool = False) -> Iterator[Call]:
    waiter, loop = call.reservations.waiter, running_loop()
    if in_task:
        waiter.is_stranded = lambda: not loop.is_running()
    elif blocks_loop:
        waiter.order *= -1  # A sync call blocks the loop's tasks, so it must go ahead of them.
    try:
        yield call
    except BaseException as error:
        call.stop(error)
        in_background(in_task and call.policy.store.shared, call.reservations.close)
        raise


def drive(call: Call, steps: Steps[R], send: Any = None) -> R:
    """`send` sends a plan's request, and returns its `Outcome`."""
    clock, resume, result = call.policy.clock, steps.send, None
    with clock.running(), closing(steps):
        while True:
            check_interrupt(call.scopes)
            try:
                effect, resume = resume(result), steps.send
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                match effect:
                    case UseStore(work) | Compute(work):
                        result = work()
                    case Sleep(seconds, bell):
                        with woken_by_interrupt(bell, call.scopes):
                            clock.sleep(seconds, bell)
                    case Request(plan, detached):
                        result = _start(functools.partial(send, plan), call, detached)
                    case Announce(wait):
                        call.spec.audience.announce(wait)
            except Exception as error:
                resume, result = steps.throw, error


async def adrive(call: Call, steps: Steps[R], send: Any = None) -> R:
    clock, resume, result = call.policy.clock, steps.send, None
    with clock.running(), closing(steps):
        while True:
            try:
                effect, resume = resume(result), steps.send
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            try:
                match effect:
                    case UseStore(work):
                        result = await off_loop(call.policy.store.shared, work)
                    case Compute(work):
                        result = await off_loop(True, work)
                    case Sleep(seconds, bell):
                        await clock.asleep(seconds, bell)
                    case Request(plan, detached):
                        result = await _astart(functools.partial(send, plan), clock, detached)
                    case Announce(wait):
                        await call.spec.audience.aannounce(wait)
            except Exception as error:
                resume, result = steps.throw, error


def _start(send: Callable[[], Any], call: Call, detached: bool) -> Any:
    # Ctrl-C would not reach a request that blocks a batch's thread or an event loop.
    if detached or call.scopes or running_loop():
        return in_thread(send, finally_=_running(call.policy.clock).close)
    future: Future[Any] = Future()
    future.set_result(send())
    return future


async def _astart(send: Callable[[], Awaitable[Any]], clock: Clock, detached: bool) -> Any:
    future: Future[Any] = Future()

    async def request() -> None:
        with suppress(InvalidStateError):  # It has been given up.
            future.set_result(await send())

    if not detached:
        await request()
        return future
    task, running = asyncio.create_task(request()), _running(clock)
    task.add_done_callback(lambda _: running.close())
    future.add_done_callback(lambda _: future.cancelled() and task.cancel())
    return future


def _running(clock: Clock) -> ExitStack:
    """Mark a request as running before the caller sleeps, so that a virtual clock waits for it."""
    stack = ExitStack()
    stack.enter_context(clock.running())
    return stack
