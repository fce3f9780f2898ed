"""One process of the fleet benchmark: the bare guard, with a budget and tenants."""

import asyncio
import logging
import random
import time
from logging.handlers import BufferingHandler

from benchmarks.callers import prompt
from benchmarks.contenders import bare_guard
from benchmarks.workload import FLASH
from gemini_quota import Budget, QuotaError, QuotaGuard

CALLS_A_SECOND, TENANTS, HEAD_START = 1.5, 50, 4
BUDGETS = {"budget": Budget(day=5_000), "tenant_budget": Budget(day=200)}

# The workers are forked after this, so that none of them has to load the price list.
asyncio.run(bare_guard.build([FLASH], QuotaGuard(store="memory://")).acall(prompt(0)))


def work(url: str, seed: int, start: float, seconds: float) -> tuple[list[float | None], int]:
    """Returns the seconds of each call, or `None` if it failed, and the number of outages.

    The first call goes ahead of the others, and opens the connection.
    """
    logging.getLogger("gemini_quota").addHandler(log := BufferingHandler(10**6))
    guard, dice = QuotaGuard(store=url, **BUDGETS), random.Random(seed)
    client, first = bare_guard.build([FLASH], guard), start + dice.random() / CALLS_A_SECOND

    async def call(due: float) -> float | None:
        await asyncio.sleep(due - time.time())
        try:
            with guard.options(tenant=str(dice.randrange(TENANTS))):
                await client.acall(prompt(0))
        except QuotaError:
            return None
        return time.time() - due

    async def calls() -> list[float | None]:
        times = (first + n / CALLS_A_SECOND for n in range(round(seconds * CALLS_A_SECOND)))
        return await asyncio.gather(*map(call, (first - HEAD_START, *times)))

    return asyncio.run(calls()), sum("cannot be used" in r.getMessage() for r in log.buffer)
