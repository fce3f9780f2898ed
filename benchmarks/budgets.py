"""What a budget costs a burst of healthy calls that is far from its cap."""

import asyncio
import logging
import statistics
import time
from typing import Any, NamedTuple

from google import genai

from benchmarks.page import table
from benchmarks.workload import FLASH, PRO
from gemini_quota import Budget, MemoryStore, QuotaError, QuotaGuard
from gemini_quota._call.sizes import notes_on
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Conditions, FakeGemini, VirtualLoop

SEEDS = range(1, 51)


class Burst(NamedTuple):
    name: str
    model: str
    calls: int
    max_cost: float | None = None
    tenant_budget: Budget | None = None
    config: Any = None
    nested: bool = False
    """The calls are made one by one, inside the loop that reads a stream, and have no deadline."""


_SEARCH = {"tools": [{"google_search": {}}]}
BURSTS = (
    Burst("`job(max_cost=0.50)`, 10 on Pro", PRO, 10, max_cost=0.5),
    Burst("`tenant_budget=Budget(day=2)`, 40 on Pro", PRO, 40, None, Budget(day=2)),
    Burst("The same, 20 on Flash with Search", FLASH, 20, None, Budget(day=2), _SEARCH),
    Burst("`job(max_cost=0.50)`, 3 inside a stream's loop", PRO, 3, max_cost=0.5, nested=True),
)


async def measure() -> str:
    rows = [
        await asyncio.to_thread(_row, burst, streamed=streamed)
        for burst in BURSTS
        for streamed in (False, True)
    ]
    heads = ["Lost", "Median", "p95", "Bill"]
    return table(["Calls", "Streamed", *heads, *(f"{h}, no budget" for h in heads)], rows)


def play(burst: Burst, seed: int, *, streamed: bool) -> tuple[list[float | None], float]:
    """Return each call's seconds, or `None` if it failed, and the simulator's bill."""
    notes_on.cache_clear()  # Every run is a cold start.
    with (
        FakeGemini(conditions={"*": Conditions()}, seed=seed) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        return runner.run(_calls(burst, streamed=streamed)), gemini.bill


async def _calls(burst: Burst, *, streamed: bool) -> list[float | None]:
    deadline = None if burst.nested else 30
    guard = QuotaGuard(deadline=deadline, tenant_budget=burst.tenant_budget, store=MemoryStore())
    models = quota_aware(genai.Client(), guard=guard).aio.models
    request = {"model": burst.model, "contents": "A question.", "config": burst.config}

    async def call() -> float | None:
        began = time.monotonic()
        try:
            if streamed:
                async for _ in await models.generate_content_stream(**request):
                    pass
            else:
                await models.generate_content(**request)
        except QuotaError:
            return None
        return time.monotonic() - began

    with guard.options(tenant="acme"), guard.job(max_cost=burst.max_cost):
        if not burst.nested:
            return await asyncio.gather(*(call() for _ in range(burst.calls)))
        times: list[float | None] = []
        async for _ in await models.generate_content_stream(**request):
            times = times or [await call() for _ in range(burst.calls)]
        return times


def _row(burst: Burst, *, streamed: bool) -> list[str]:
    row = [burst.name, "Yes" if streamed else "No"]
    for each in burst, burst._replace(max_cost=None, tenant_budget=None):
        runs, bills = zip(*(play(each, seed, streamed=streamed) for seed in SEEDS), strict=True)
        calls = [seconds for run in runs for seconds in run]
        times = statistics.quantiles(filter(None, calls), n=20)
        row += [f"{calls.count(None)} of {len(calls):,}", f"{times[9]:.1f} s", f"{times[18]:.1f} s"]
        row.append(f"${statistics.mean(bills):.2f}")
    return row


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(asyncio.run(measure()))
