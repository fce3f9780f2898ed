"""The ways to make a call under a guard."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable

from gemini_quota._call import drive
from gemini_quota._call import embed as embedding
from gemini_quota._call import stream as streaming
from gemini_quota._call.embed import EmbeddingExchange, Vectors
from gemini_quota._call.exchange import T, Unary
from gemini_quota._call.stream import Streaming
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._values.route import Account


def adopt(guard: QuotaGuard, first: Account) -> None:
    policy_of(guard).adopt(first)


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
