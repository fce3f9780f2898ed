"""Several processes on one store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from tempfile import TemporaryDirectory

from benchmarks.contenders import OURS
from benchmarks.page import table
from benchmarks.process import kill, worker
from benchmarks.race import race, turn
from benchmarks.redis_server import redis_server
from benchmarks.result import Result
from benchmarks.workload import CHAIN, PRO
from benchmarks.workloads import FIXED_MINUTE
from gemini_quota.testing import FakeGemini, Quota

Store = Callable[[], AbstractAsyncContextManager[str]]

_PROCESSES = 2 * OURS
_KILL_AFTER = 30


async def measure() -> str:
    rows = await asyncio.gather(
        _shared("SQLite", _sqlite),
        _shared("Redis", _redis),
        _redis_killed(),
        _latecomer("SQLite", _sqlite),
        _latecomer("Redis", _redis),
    )
    return table(["", "Measured"], rows)


async def _shared(name: str, store: Store) -> list[str]:
    async with store() as url:
        result = await race(FIXED_MINUTE, _PROCESSES, url)
    return [name, _score(result)]


async def _redis_killed() -> list[str]:
    async with redis_server() as (url, server):

        async def kill_it() -> None:
            await asyncio.sleep(_KILL_AFTER)
            await kill(server)

        result = await race(FIXED_MINUTE, _PROCESSES, url, meanwhile=kill_it)
    return [f"Redis, killed after about {_KILL_AFTER} s", _score(result)]


async def _latecomer(name: str, store: Store) -> list[str]:
    """One process spends Pro's day and ends. What does the next one send to Pro?"""
    async with turn, store() as url:
        with FakeGemini({PRO: Quota(rpd=2)}) as gemini:
            for contender in OURS:
                gemini.requests.clear()
                async with worker([contender], CHAIN, gemini, url) as process:
                    await process.do("write_prompts", numbers=list(range(5)))
                    lost = 5 - await process.do("work_through", callers=1)
            sent = sum(request.model == PRO for request in gemini.requests)
    return [
        f"{name}, a process started after Pro's day is spent",
        f"{lost} lost, {sent} sent to Pro",
    ]


def _score(result: Result) -> str:
    return f"{result.lost} lost, {result.refused} refused, {result.seconds:.1f} s"


@asynccontextmanager
async def _sqlite() -> AsyncIterator[str]:
    with TemporaryDirectory() as folder:
        yield f"sqlite:///{folder}/quota.db"


@asynccontextmanager
async def _redis() -> AsyncIterator[str]:
    async with redis_server() as (url, _):
        yield url


STORES: dict[str, Store] = {"sqlite": _sqlite, "redis": _redis}
