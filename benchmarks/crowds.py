"""The guard's processor time for a call among many waiting calls, or among many tenants."""

import asyncio
import time

from benchmarks.callers import WARM_UP_MODEL, prompt
from benchmarks.contenders import bare_guard
from benchmarks.workload import FLASH
from gemini_quota import Budget, Limits, MemoryStore, QuotaGuard
from gemini_quota.testing import Conditions, FakeGemini, VirtualLoop

_TIMED_CALLS = 1_000


def waiting_for_the_budget(calls: int) -> float:
    """Start these calls at once, on a daily budget that pays for about 220 of them."""

    async def main() -> float:
        gemini, store = FakeGemini(), MemoryStore()
        await bare_guard.build([WARM_UP_MODEL], QuotaGuard(store=MemoryStore()), gemini).acall("Hi")
        guard = QuotaGuard.batch(budget=Budget(day=2), max_wait=365 * 86_400, store=store)
        client, start = bare_guard.build([FLASH], guard, gemini), time.process_time()
        await asyncio.gather(*(client.acall(prompt(0)) for _ in range(calls)))
        return (time.process_time() - start) / calls

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


def tenants_in_a_job(tenants: int) -> float:
    """Each tenant makes one call at once, in a job that has room for few requests in flight."""

    async def main() -> float:
        gemini = FakeGemini(conditions={"*": Conditions(thinking_tokens=10, answer_tokens=10)})
        await bare_guard.build([WARM_UP_MODEL], QuotaGuard(store=MemoryStore()), gemini).acall("Hi")
        guard = QuotaGuard(max_wait=86_400, store=MemoryStore())
        client, start = bare_guard.build([FLASH], guard, gemini), time.process_time()

        async def call(tenant: int) -> None:
            with guard.options(tenant=str(tenant)):
                await client.acall(prompt(0))

        with guard.job(max_cost=1):
            await asyncio.gather(*map(call, range(tenants)))
        return (time.process_time() - start) / tenants

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())


def among_tenants(tenants: int, calls: int, store: str) -> float:
    """The tenants take turns to make these calls, and then the timed ones. No limit is reached."""
    limits = {FLASH: Limits(rpm=10_000_000)}
    guard = QuotaGuard(limits=limits, tenant_budget=Budget(day=10_000), store=store)
    client, text = bare_guard.build([FLASH], guard, FakeGemini()), prompt(0)

    def call_in_turn(count: int) -> float:
        start = time.process_time()
        for number in range(count):
            with client.as_tenant(f"tenant {number % tenants}"):
                client.call(text)
        return (time.process_time() - start) / count

    call_in_turn(calls)
    return call_in_turn(_TIMED_CALLS)
