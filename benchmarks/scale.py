"""Whether a call costs more among many threads, among many waiters, or after many calls."""

import time
from itertools import repeat
from statistics import median

from benchmarks.callers import prompt, work_through
from benchmarks.contenders import BARE_GUARD, PAIRS, bare_guard
from benchmarks.page import table
from benchmarks.process import worker
from benchmarks.workload import FLASH
from gemini_quota import Limits, MemoryStore, QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualClock


async def measure() -> str:
    rows = [await _threads(), await _waiters(), await _memory()]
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
