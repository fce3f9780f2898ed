"""The drivers, for a thread and for a task. They perform a call's effects and decide nothing."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.effects import Announce, Compute, R, Request, Sleep, Steps, UseStore
from gemini_quota._call.exchange import Attempt, Reading, T, Unary
from gemini_quota._call.policy import Policy
from gemini_quota._call.script_job import warn_if_outside
from gemini_quota._runtime.clock import Clock
from gemini_quota._runtime.interrupt import check_interrupt, woken_by_interrupt
from gemini_quota._runtime.threads import in_background, in_thread, off_loop, running_loop

Sent = tuple[Any, Reading]


def run(policy: Policy, exchange: Unary[T]) -> T:
    def send(attempt: Attempt) -> Sent:
        return (answer := exchange.send(attempt)), exchange.read(answer)

    with opened(Call(policy, exchange), in_task=False) as call:
        return drive(call, call.whole(), send)


async def arun(policy: Policy, exchange: Unary[T]) -> T:
    async def send(attempt: Attempt) -> Sent:
        return (answer := await exchange.asend(attempt)), exchange.read(answer)

    with opened(Call(policy, exchange), in_task=True) as call:
        return await adrive(call, call.whole(), send)


@contextmanager
def opened(call: Call[T], *, in_task: bool) -> Iterator[Call[T]]:
    warn_if_outside(call.policy.blocks)
    waiter, loop = call.reservations.waiter, running_loop()
    if in_task:
        waiter.is_stranded = lambda: not loop.is_running()
    elif loop:
        waiter.order *= -1  # A sync call blocks the loop's tasks, so it must go ahead of them.
    try:
        yield call
    except BaseException as error:
        call.stop(error)
        in_background(in_task and call.policy.store.shared, call.reservations.close)
        raise


def drive(call: Call[Any], steps: Steps[R], send: Callable[[Attempt], Any]) -> R:
    clock, result = call.policy.clock, None
    with clock.running(), closing(steps):
        while True:
            check_interrupt(call.scopes)
            try:
                effect = steps.send(result)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            match effect:
                case UseStore(work) | Compute(work):
                    result = work()
                case Sleep(seconds, bell):
                    with woken_by_interrupt(bell, call.scopes):
                        clock.sleep(seconds, bell)
                case Request(attempt, detached):
                    result = _start(functools.partial(send, attempt), call, detached)
                case Announce(wait):
                    call.exchange.announce(wait)


async def adrive(call: Call[Any], steps: Steps[R], send: Callable[[Attempt], Awaitable[Any]]) -> R:
    clock, result = call.policy.clock, None
    with clock.running(), closing(steps):
        while True:
            try:
                effect = steps.send(result)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            match effect:
                case UseStore(work):
                    result = await off_loop(call.policy.store.shared, work)
                case Compute(work):
                    result = await off_loop(True, work)
                case Sleep(seconds, bell):
                    await clock.asleep(seconds, bell)
                case Request(attempt, detached):
                    result = await _astart(functools.partial(send, attempt), clock, detached)
                case Announce(wait):
                    await call.exchange.aannounce(wait)


def _start(send: Callable[[], Any], call: Call[Any], detached: bool) -> Any:
    # Ctrl-C would not reach a request that blocks a batch's thread or an event loop, and
    # LlamaIndex's sync methods call asyncio.run, which fails in a running loop.
    if detached or call.scopes or running_loop():
        return in_thread(send, finally_=_running(call.policy.clock).close)
    future: Future[Any] = Future()
    with _outcome_to(future):
        future.set_result(send())
    return future


async def _astart(send: Callable[[], Awaitable[Any]], clock: Clock, detached: bool) -> Any:
    future: Future[Any] = Future()

    async def request() -> None:
        with _outcome_to(future):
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


@contextmanager
def _outcome_to(future: Future[Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        with suppress(InvalidStateError):  # It has been given up.
            future.set_exception(error)
