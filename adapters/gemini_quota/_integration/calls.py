"""The ways to make a call under a guard."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from typing import Any, NoReturn

from gemini_quota._call import drive
from gemini_quota._call import embed as embedding
from gemini_quota._call import stream as streaming
from gemini_quota._call.call import Call
from gemini_quota._call.embed import EmbeddingExchange, Vectors
from gemini_quota._call.exchange import Attempt, Exchange, T, Unary
from gemini_quota._call.stream import Streaming
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._ledger import prices
from gemini_quota._values.route import Account


def adopt(guard: QuotaGuard, first: Account) -> None:
    """For a wrapper that is being built."""
    policy = policy_of(guard)
    policy.adopt(first)
    if policy.options.deadline:
        prices.load()  # Now, rather than out of the first call's time.


def servable(guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    """The models whose cached answers may be served: none worse than the call would get now."""
    call = Call(policy_of(guard), exchange)
    return _up_to(drive.drive(call, call.destination(), _nothing), guard, exchange)


async def aservable(guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    call = Call(policy_of(guard), exchange)
    return _up_to(await drive.adrive(call, call.destination(), _nothing), guard, exchange)


def _up_to(destination: int | None, guard: QuotaGuard, exchange: Exchange[Any]) -> range:
    # Background work is a job that may be resumed, and must buy nothing twice.
    any_will_do = destination is None or policy_of(guard).options.priority == "background"
    return range(len(exchange.routes) if any_will_do else (destination or 0) + 1)


def _nothing(attempt: Attempt) -> NoReturn:
    raise AssertionError("Nothing is sent to find a destination.")


def run(guard: QuotaGuard, exchange: Unary[T]) -> T:
    return drive.run(policy_of(guard), exchange)


async def arun(guard: QuotaGuard, exchange: Unary[T]) -> T:
    return await drive.arun(policy_of(guard), exchange)


def stream(guard: QuotaGuard, exchange: Streaming[T]) -> Generator[T, None, None]:
    return streaming.stream(policy_of(guard), exchange)


def astream(guard: QuotaGuard, exchange: Streaming[T]) -> AsyncGenerator[T, None]:
    return streaming.astream(policy_of(guard), exchange)


def embed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Iterable[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    return embedding.embed(policy_of(guard), exchange_for, sizes, on_progress)


async def aembed(
    guard: QuotaGuard,
    exchange_for: Callable[[slice], EmbeddingExchange],
    sizes: Iterable[int],
    on_progress: Callable[[int], object] = lambda _: None,
) -> Vectors:
    return await embedding.aembed(policy_of(guard), exchange_for, sizes, on_progress)
