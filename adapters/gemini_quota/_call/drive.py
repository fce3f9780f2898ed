"""The drivers, for a thread and for a task. They perform effects and decide nothing.

Each runs the steps until they return or emit, and gives back the one or the other. Whatever an
effect raises is thrown into the steps.
"""

import asyncio
from collections.abc import AsyncGenerator, Generator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from gemini_quota._call.effects import (
    Compute,
    Either,
    Emit,
    Pause,
    ReaderLeft,
    Sleep,
    Spawn,
    Steps,
    UseStore,
)
from gemini_quota._call.policy import Policy
from gemini_quota._runtime.interrupt import woken_by_interrupt
from gemini_quota._runtime.threads import in_garbage_collection, in_thread, off_loop


def drive(policy: Policy, steps: Steps[Any], error: BaseException | None = None) -> Any:
    with policy.clock.running():
        return _drive(policy, steps, error)


async def adrive(policy: Policy, steps: Steps[Any], error: BaseException | None = None) -> Any:
    with policy.clock.running():
        return await _adrive(policy, steps, error)


def stream(policy: Policy, steps: Steps[Sequence[Any]]) -> Generator[Any, None, None]:
    """Yield the items that the steps emit, and then those that they return."""
    while isinstance(result := drive(policy, steps), Emit):
        try:
            yield from result.items
        except BaseException:
            if not in_garbage_collection():
                with suppress(ReaderLeft):
                    drive(policy, steps, ReaderLeft())
            raise
    yield from result


async def astream(policy: Policy, steps: Steps[Sequence[Any]]) -> AsyncGenerator[Any, None]:
    while isinstance(result := await adrive(policy, steps), Emit):
        try:
            for item in result.items:
                yield item
        except BaseException:
            with suppress(ReaderLeft):
                await adrive(policy, steps, ReaderLeft())
            raise
    for item in result:
        yield item


class _Stop(NamedTuple):
    value: Any


def _advance(steps: Steps[Any], result: Any, error: BaseException | None) -> Any:
    """Give the steps the outcome of their last effect. Returns the next one, or else a `_Stop`."""
    try:
        effect = steps.throw(error) if error else steps.send(result)
    except StopIteration as done:
        return _Stop(done.value)
    if isinstance(effect, Pause):
        raise effect.signal
    return _Stop(effect) if isinstance(effect, Emit) else effect


def _drive(policy: Policy, steps: Steps[Any], error: BaseException | None = None) -> Any:
    result = None
    while not isinstance(effect := _advance(steps, result, error), _Stop):
        error = None
        try:
            match effect:
                case Either(work) | UseStore(work) | Compute(work):
                    result = work()
                case Sleep(seconds, bell, scopes):
                    with woken_by_interrupt(bell, scopes):
                        policy.clock.sleep(seconds, bell)
                case Spawn(others):
                    result = in_thread(partial(_drive, policy, others), _running(policy).close)
        except BaseException as raised:
            error = raised
    return effect.value


async def _adrive(policy: Policy, steps: Steps[Any], error: BaseException | None = None) -> Any:
    result = None
    while not isinstance(effect := _advance(steps, result, error), _Stop):
        error = None
        try:
            match effect:
                case Either(_, awork):
                    result = await awork()
                case UseStore(work):
                    result = await off_loop(policy.store.shared, work)
                case Compute(work):
                    result = await off_loop(True, work)
                case Sleep(seconds, bell):
                    await policy.clock.asleep(seconds, bell)
                case Spawn(others):
                    result = _in_task(policy, others)
        except BaseException as raised:
            error = raised
    return effect.value


def _in_task(policy: Policy, steps: Steps[Any]) -> Future[Any]:
    future: Future[Any] = Future()

    async def work() -> None:
        result = await _adrive(policy, steps)
        with suppress(InvalidStateError):  # It has been given up.
            future.set_result(result)

    task, running = asyncio.create_task(work()), _running(policy)
    task.add_done_callback(lambda _: running.close())
    cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
    future.add_done_callback(lambda _: future.cancelled() and not task.done() and cancel())
    return future


def _running(policy: Policy) -> ExitStack:
    """Mark steps as running before their caller sleeps, so that a virtual clock waits for them."""
    stack = ExitStack()
    stack.enter_context(policy.clock.running())
    return stack
