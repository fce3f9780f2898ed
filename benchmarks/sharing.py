"""Several processes on one store."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from tempfile import TemporaryDirectory

from benchmarks.contenders import OURS
from benchmarks.page import table, verdict
from benchmarks.process import kill, worker
from benchmarks.race import Result, race, turn
from benchmarks.redis_server import redis_server
from benchmarks.workloads import CHAIN, FIXED_MINUTE, PRO
from gemini_quota.testing import FakeGemini, Quota

Store = Callable[[], AbstractAsyncContextManager[str]]

_PROCESSES = 2 * OURS
_MOST_REFUSED = 26
_KILL_AFTER = 30


async def measure() -> str:
    rows = await asyncio.gather(
        _shared("SQLite", _sqlite),
        _shared("Redis", _redis),
        _redis_killed(),
        _latecomer("SQLite", _sqlite),
        _latecomer("Redis", _redis),
    )
    return table(["", "Measured", "Target", ""], rows)


async def _shared(name: str, store: Store) -> list[str]:
    async with store() as url:
        result = await race(FIXED_MINUTE, _PROCESSES, url)
    checks = {"answers lost": result.lost == 0, "refusals": result.refused <= _MOST_REFUSED}
    return [name, _score(result), f"0 lost, ≤ {_MOST_REFUSED} refused", verdict(checks)]


async def _redis_killed() -> list[str]:
    async with redis_server() as (url, server):

        async def kill_it() -> None:
            await asyncio.sleep(_KILL_AFTER)
            await kill(server)

        result = await race(FIXED_MINUTE, _PROCESSES, url, meanwhile=kill_it)
    checks = {"answers lost": result.lost == 0}
    return [f"Redis, killed after about {_KILL_AFTER} s", _score(result), "0 lost", verdict(checks)]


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
        "0 lost, 0 sent",
        verdict({"answers lost": lost == 0, "requests sent": sent == 0}),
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
