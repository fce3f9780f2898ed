"""The drivers, for a thread and for a task. They perform a call's effects and decide nothing."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gemini_quota._call.call import Call
from gemini_quota._call.effects import Compute, R, Request, Sleep, Steps, UseStore
from gemini_quota._call.exchange import Attempt, Reading, T, Unary
from gemini_quota._call.policy import Policy
from gemini_quota._runtime.threads import in_background, in_event_loop, off_loop

Sent = tuple[Any, Reading]


def run(policy: Policy, exchange: Unary[T]) -> T:
    def send(attempt: Attempt) -> Sent:
        return (answer := exchange.send(attempt)), exchange.read(answer)

    call = Call(policy, exchange)
    with closing(call):
        return drive(call, _whole(call), send)


async def arun(policy: Policy, exchange: Unary[T]) -> T:
    async def send(attempt: Attempt) -> Sent:
        return (answer := await exchange.asend(attempt)), exchange.read(answer)

    call = Call(policy, exchange)
    with closing(call, on_loop=True):
        return await adrive(call, _whole(call), send)


def _whole(call: Call[T]) -> Steps[T]:
    answer, reading = yield from call.begin()
    yield from call.finish(reading)
    return call.annotate(answer, reading)


@contextmanager
def closing(call: Call[Any], *, on_loop: bool = False) -> Iterator[None]:
    if not on_loop and in_event_loop():
        call.go_first()
    try:
        yield
    except BaseException:
        # A task that was cancelled cannot wait.
        in_background(on_loop and call.policy.store.shared, call.close)
        raise


def drive(call: Call[Any], steps: Steps[R], send: Callable[[Attempt], Sent]) -> R:
    clock = call.policy.clock
    result: object = None
    with clock.running():
        while True:
            try:
                effect = steps.send(result)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            match effect:
                case UseStore(work) | Compute(work):
                    result = work()
                case Sleep(seconds, bell):
                    clock.sleep(seconds, bell)
                case Request(attempt):
                    try:
                        result = send(attempt)
                    except Exception as error:
                        result = error


async def adrive(call: Call[Any], steps: Steps[R], send: Callable[[Attempt], Awaitable[Sent]]) -> R:
    clock = call.policy.clock
    result: object = None
    with clock.running():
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
                case Request(attempt):
                    try:
                        result = await send(attempt)
                    except Exception as error:
                        result = error
