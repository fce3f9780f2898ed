"""The retry loop, for a thread and for a task.

The first turn is taken before tenacity is set up, which a call that goes well never needs.
"""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

from tenacity import AsyncRetrying, RetryCallState, Retrying, retry_if_result

from gemini_quota._call.call import Call
from gemini_quota._call.chooser import Pause
from gemini_quota._call.exchange import Attempt, Reading, T, Unary
from gemini_quota._call.policy import Policy
from gemini_quota._runtime.threads import in_background, in_event_loop, off_loop

R = TypeVar("R")

# max_wait bounds every loop that waits. This bounds the rest.
_MOST_ATTEMPTS = 1_000


def run(policy: Policy, exchange: Unary[T]) -> T:
    def send(attempt: Attempt) -> tuple[T, Reading]:
        answer = exchange.send(attempt)
        return answer, exchange.read(answer)

    call = Call(policy, exchange)
    answer, reading = retry(call, send)
    call.finish(reading)
    return call.annotate(answer, reading)


async def arun(policy: Policy, exchange: Unary[T]) -> T:
    async def send(attempt: Attempt) -> tuple[T, Reading]:
        answer = await exchange.asend(attempt)
        return answer, exchange.read(answer)

    call = Call(policy, exchange)
    answer, reading = await aretry(call, send)
    call.finish(reading)
    return call.annotate(answer, reading)


def retry(call: Call[Any], send: Callable[[Attempt], tuple[R, Reading]]) -> tuple[R, Reading]:
    clock = call.policy.clock

    def turn() -> tuple[R, Reading] | Pause:
        if pause := call.admit():
            return pause
        attempt = call.prepare()
        try:
            answer, reading = send(attempt)
        except Exception as error:
            return call.failed(error)
        return call.answered(reading) or (answer, reading)

    def sleep(seconds: float) -> None:
        if seconds:
            clock.sleep(seconds, call.chooser.bell)

    if in_event_loop():
        call.chooser.go_first()
    with clock.running():
        try:
            if isinstance(outcome := turn(), Pause):
                sleep(outcome.seconds)
                outcome = Retrying(sleep=sleep, **_rules(call))(turn)
        finally:
            call.close()
    assert not isinstance(outcome, Pause)
    return outcome


async def aretry(
    call: Call[Any], send: Callable[[Attempt], Awaitable[tuple[R, Reading]]]
) -> tuple[R, Reading]:
    clock, shared = call.policy.clock, call.policy.store.shared

    async def turn() -> tuple[R, Reading] | Pause:
        if pause := await off_loop(shared, call.admit):
            return pause
        attempt = await off_loop(call.steps > 0, call.prepare)
        try:
            answer, reading = await send(attempt)
        except Exception as error:
            return await off_loop(shared, call.failed, error)
        blocks = shared and not call.answers_locally
        return await off_loop(blocks, call.answered, reading) or (answer, reading)

    async def sleep(seconds: float) -> None:
        if seconds:
            await clock.asleep(seconds, call.chooser.bell)

    with clock.running():
        try:
            if isinstance(outcome := await turn(), Pause):
                await sleep(outcome.seconds)
                outcome = await AsyncRetrying(sleep=sleep, **_rules(call))(turn)
        except BaseException:
            in_background(shared, call.close)
            raise
    assert not isinstance(outcome, Pause)
    return outcome


def _rules(call: Call[Any]) -> dict[str, Any]:
    def give_up(_: RetryCallState) -> NoReturn:
        raise call.give_up()

    return {
        "retry": retry_if_result(lambda outcome: isinstance(outcome, Pause)),
        "wait": lambda state: state.outcome.result().seconds,
        "stop": lambda _: call.attempts >= _MOST_ATTEMPTS,
        "retry_error_callback": give_up,
    }
