"""Whether a call costs more among many threads, waiters or tenants, or after many calls."""

import time
from contextlib import AbstractAsyncContextManager, nullcontext
from itertools import repeat
from statistics import median

from benchmarks.callers import prompt, work_through
from benchmarks.contenders import BARE_GUARD, PAIRS, bare_guard
from benchmarks.page import table
from benchmarks.process import MEMORY, started, worker
from benchmarks.sharing import STORES, Store
from benchmarks.workload import FLASH
from gemini_quota import Limits, MemoryStore, QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualClock


async def measure() -> str:
    rows = [
        await _threads(),
        await _waiters(),
        await _waiting_for_the_budget(),
        await _tenants_in_a_job(),
        await _tenants("in memory", _in_memory),
        await _tenants("in SQLite", STORES["sqlite"]),
        await _memory(),
    ]
    return table(["", "Few", "Many", "Change"], rows)


async def _threads(few: int = 4, many: int = 64, calls: int = 320) -> list[str]:
    samples: dict[int, list[list[float]]] = {few: [], many: []}
    with FakeGemini() as gemini:
        async with worker(PAIRS["LangChain"], [FLASH], gemini) as process:
            await process.do("write_prompts", numbers=list(range(calls)))
            for threads in 3 * [few, many]:
                samples[threads].append(await process.do("time_threads", threads=threads))
    stock, ours = (
        [median(sample[side] for sample in samples[threads]) for threads in (few, many)]
        for side in range(2)
    )
    name = f"Time a call in LangChain, {few} and {many} threads"
    return _slowdown(f"{name} (stock model: {stock[1] / stock[0]:.2f} times)", *ours)


async def _waiters(few: int = 100, many: int = 5_000) -> list[str]:
    seconds = []
    for tasks in few, many:
        limits = {FLASH: Limits(rpm=few // 2, margin=1)}
        guard = QuotaGuard(
            max_wait=86_400, limits=limits, store=MemoryStore(), clock=VirtualClock()
        )
        # The virtual clock works on a thread of its own, which this leaves out.
        start = time.thread_time()
        if (
            await work_through(bare_guard.build([FLASH], guard), repeat(prompt(0), many), tasks)
            < many
        ):
            raise RuntimeError(f"Answers were lost among {tasks} waiting tasks.")
        seconds.append((time.thread_time() - start) / many)
    return _slowdown(
        f"The guard's processor time a call, {few} and {many:,} waiting tasks", *seconds
    )


async def _waiting_for_the_budget(few: int = 1_000, many: int = 10_000) -> list[str]:
    seconds = [await _time_crowd("waiting_for_the_budget", calls=calls) for calls in (few, many)]
    name = f"Processor time a call, {few:,} and {many:,} calls that wait for a day's budget"
    return _slowdown(name, *seconds)


async def _tenants_in_a_job(few: int = 100, many: int = 1_000) -> list[str]:
    seconds = [await _time_crowd("tenants_in_a_job", tenants=tenants) for tenants in (few, many)]
    name = f"Processor time a call, {few} and {many:,} tenants that wait for a job's `max_cost`"
    return _slowdown(name, *seconds)


async def _tenants(where: str, store: Store, many: int = 10_000) -> list[str]:
    seconds = []
    for tenants in 1, many:
        async with store() as url:
            seconds.append(
                await _time_crowd("among_tenants", tenants=tenants, calls=many, store=url)
            )
    return _slowdown(f"Processor time a call, 1 and {many:,} tenants, {where}", *seconds)


def _in_memory() -> AbstractAsyncContextManager[str]:
    return nullcontext(MEMORY)


async def _time_crowd(name: str, **arguments: object) -> float:
    async with started(BARE_GUARD.venv) as process:
        return await process.do("time_crowd", name=name, **arguments)


async def _memory(few: int = 10_000, many: int = 100_000) -> list[str]:
    sizes = []
    with FakeGemini() as gemini:
        async with worker([BARE_GUARD], [FLASH], gemini) as process:
            await process.do("write_prompts", numbers=list(range(few)))
            for _ in range(many // few):
                if await process.do("work_through", callers=1) < few:
                    raise RuntimeError("Answers were lost.")
                sizes.append(await process.do("resident_bytes"))
    growth = sizes[-1] - sizes[0]
    return [
        f"Memory after {few:,} and {many:,} calls to the guard",
        *(f"{size / 1e6:.1f} MB" for size in (sizes[0], sizes[-1])),
        f"{growth / 1e6:+.1f} MB",
    ]


def _slowdown(name: str, few: float, many: float) -> list[str]:
    return [
        name,
        *(f"{seconds * 1000:.2f} ms" for seconds in (few, many)),
        f"{many / few:.2f} times",
    ]
