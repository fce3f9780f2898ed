"""`python -m benchmarks.fleet`: a hundred processes, or a thousand simulated ones, on Redis."""

import asyncio
import logging
import math
import multiprocessing
import random
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import redis

from benchmarks.callers import prompt
from benchmarks.contenders import bare_guard
from benchmarks.page import table
from benchmarks.redis_server import distant, redis_server
from benchmarks.virtual_fleet import VirtualFleet
from benchmarks.workload import FLASH
from gemini_quota import Budget, Limits, QuotaError
from gemini_quota.testing import Conditions, FakeGemini, VirtualLoop

_REAL = (8, 0.01), (24, 0.01), (48, 0.01), (48, 0.002), (100, 0.01)
_SIMULATED = 8, 100, 1_000
_COSTS = ["Redis traffic a call", "Redis time a call"]
_ROOMY = {"budget": Budget(day=5_000), "tenant_budget": Budget(day=200)}


async def measure(seed: int = 1) -> str:
    heads = ["Workers", "Round trip", "Calls done", "p99", "Slowest first call", "Outages", *_COSTS]
    tables = [table(heads, [await real(*row, seed) for row in _REAL])]
    heads = ["Workers", "Calls a minute", "Answers take", "Calls done", "p99 until sent", *_COSTS]
    scenes = [(healthy, size) for size in _SIMULATED] + [(slow_answers, 8), (slow_answers, 100)]
    tables += [table(heads, [await _simulated(*scene, seed) for scene in scenes])]
    heads = ["Workers", "Bill, of the cap", "Limit used", "Most in 60 s", "Smallest share", *_COSTS]
    rows = [
        await _simulated(at_a_budget, size, seed) + await _simulated(at_a_limit, size, seed)
        for size in _SIMULATED
    ]
    tables += [table(heads, rows)]
    return "\n\n".join(tables)


async def real(workers: int, round_trip: float, seed: int, seconds: float = 20) -> list[str]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.fleet_worker"])
    async with redis_server() as (near, _), distant(near, round_trip) as url:
        with ProcessPoolExecutor(workers, context) as processes, _costs(near) as costs:
            start, run = time.time() + 9 + workers / 10, asyncio.get_running_loop().run_in_executor
            seeds = range(1_000 * seed, 1_000 * seed + workers)
            reports = await asyncio.gather(
                *(run(processes, _work, url, each, start, seconds) for each in seeds)
            )
            firsts = [times[0] or math.inf for times, _ in reports]
            later = [each for times, _ in reports for each in times[1:]]
            row = [*_outcome(later), f"{max(firsts):.2f} s", str(sum(n for _, n in reports))]
            row += costs(len(firsts) + len(later))
            await run(None, processes.shutdown)  # They still need the proxy to say goodbye.
    return [str(workers), f"{round_trip * 1_000:.0f} ms", *row]


def _work(*arguments: Any) -> Any:
    from benchmarks.fleet_worker import work

    return work(*arguments)


async def _simulated(scene: Callable[..., list[str]], workers: int, seed: int) -> list[str]:
    async with redis_server() as (url, _):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return await asyncio.get_running_loop().run_in_executor(
                process, scene, url, workers, seed
            )


def healthy(url: str, workers: int, seed: int, *, takes_time: bool = False) -> list[str]:
    """Each worker makes a call every two seconds, far from any limit."""
    tenants = {str(name): (workers / 2 / 50, workers) for name in range(50)}
    with _costs(url) as costs:
        calls, _ = _play(url, workers, seed, tenants, 90, takes_time=takes_time, **_ROOMY)
        row = [*_outcome([call.delay for call in calls]), *costs(len(calls))]
    return [f"{workers:,}", f"{30 * workers:,}", "Seconds" if takes_time else "No time", *row]


slow_answers = partial(healthy, takes_time=True)


def at_a_budget(url: str, workers: int, seed: int) -> list[str]:
    """More calls than a budget pays for."""
    cap, everybody = 0.03 * workers, {"": (workers / 2, workers)}
    _, gemini = _play(url, workers, seed, everybody, 40, budget=Budget(day=cap))
    return [f"{workers:,}", f"{gemini.bill / cap:.1%}"]


def at_a_limit(url: str, workers: int, seed: int) -> list[str]:
    """Half as many calls again as a limit allows."""
    # Each wants more than a third. They differ in how much, and in their number of workers.
    tenants = {
        "a": (workers / 4, workers),
        "b": (workers / 8, workers),
        "c": (workers / 8, workers // 4),
    }
    limits = {FLASH: Limits(rpm=(rpm := 20 * workers))}
    with _costs(url) as costs:
        calls, _ = _play(url, workers, seed, tenants, 120, limits=limits, max_wait=20)
        row = costs(len(calls))
    sent = sorted((call.due + call.delay, call.tenant) for call in calls if call.delay is not None)
    most = max(bisect_left(sent, (at + 60,)) - index for index, (at, _) in enumerate(sent))
    last = Counter(tenant for at, tenant in sent if 60 <= at < 120)
    shares = last.total() / rpm, most / rpm, min(last.values()) / last.total()
    return [*(f"{share:.1%}" for share in shares), *row]


@dataclass
class _Call:
    tenant: str
    worker: int
    due: float
    delay: float | None = None
    """The seconds until its request was sent, or `None` if it failed."""


def _play(
    url: str,
    workers: int,
    seed: int,
    tenants: dict[str, tuple[float, int]],
    seconds: float,
    *,
    takes_time: bool = True,
    **options: Any,
) -> tuple[list[_Call], FakeGemini]:
    """`tenants` gives each one's calls a second, and on how many of the workers it makes them."""
    dice, gemini, fleet = random.Random(seed), FakeGemini(seed=seed), VirtualFleet(url)
    gemini.conditions = {"*": Conditions()} if takes_time else {}
    calls = [
        _Call(tenant, dice.randrange(spread), dice.uniform(0, seconds))
        for tenant, (rate, spread) in tenants.items()
        for _ in range(round(rate * seconds))
    ]
    current = ContextVar[_Call]("call")

    def on_send() -> None:
        current.get().delay = runner.get_loop().elapsed - current.get().due

    async def make(call: _Call) -> None:
        await asyncio.sleep(call.due)
        current.set(call)
        try:
            with guards[call.worker].options(tenant=call.tenant):
                await clients[call.worker].acall(prompt(0))
        except QuotaError:
            call.delay = None

    logging.disable(logging.WARNING)
    with fleet.installed(), asyncio.Runner(loop_factory=VirtualLoop) as runner:
        guards = [fleet.guard(**options) for _ in range(workers)]
        clients = [bare_guard.build([FLASH], guard, gemini, on_send) for guard in guards]
        runner.run(fleet.with_heartbeats(*map(make, calls)))
    return calls, gemini


@contextmanager
def _costs(url: str) -> Iterator[Callable[[int], list[str]]]:
    """Yields a function that gives the server's bytes and processor time for one call."""

    def counters() -> tuple[float, float]:
        info = server.info()
        sent = info["total_net_input_bytes"] + info["total_net_output_bytes"]
        return sent, info["used_cpu_user"] + info["used_cpu_sys"]

    def each_of(calls: int) -> list[str]:
        sent, busy = ((now - then) / calls for then, now in zip(before, counters(), strict=True))
        return [f"{sent / 1_000:.1f} kB", f"{busy * 1_000:.2f} ms"]

    with redis.Redis.from_url(url) as server:
        before = counters()
        yield each_of


def _outcome(times: Sequence[float | None]) -> list[str]:
    done = sorted(each for each in times if each is not None)
    count = "all" if len(done) == len(times) else f"{len(done):,} of"
    return [f"{count} {len(times):,}", f"{done[math.ceil(0.99 * len(done)) - 1]:.2f} s"]


_SCENES = {"healthy": healthy, "slow": slow_answers, "budget": at_a_budget, "limit": at_a_limit}


@click.command()
@click.argument("scene", type=click.Choice(["real", *_SCENES]))
@click.argument("workers", type=click.IntRange(4))
@click.option("--round-trip", default=0.01, help="Seconds, for real processes.")
@click.option("--seed", default=1)
def main(scene: str, workers: int, round_trip: float, seed: int) -> None:
    """Measure one row, with nothing published."""
    simulated = _SCENES.get(scene)
    row = _simulated(simulated, workers, seed) if simulated else real(workers, round_trip, seed)
    print(*asyncio.run(row), sep=" | ")


if __name__ == "__main__":
    main()
