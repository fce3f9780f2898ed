"""Minutes of traffic through the bare guard, in virtual time and without sockets."""

import asyncio
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from benchmarks.contenders import bare_guard
from gemini_quota import MemoryStore, QuotaError, QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualLoop
from tests.names import FLASH


@dataclass
class Outcome:
    began: float
    seconds: float
    model: str | None = None
    error: QuotaError | None = None


class Project:
    """A simulator, and one store for all of its callers."""

    def __init__(self, gemini, runner):
        self.gemini, self._runner, self.store = gemini, runner, MemoryStore()

    @property
    def now(self):
        return self._runner.get_loop().elapsed

    def client(self, models=(FLASH,), make=QuotaGuard, **options):
        guard = make(**{"store": self.store} | options)
        return bare_guard.build(list(models), guard, self.gemini)

    def status(self, tenant=None, **options):
        async def in_virtual_time():
            return QuotaGuard(**{"store": self.store} | options).status(tenant=tenant)

        return self.run(in_virtual_time())

    def run(self, *coroutines):
        async def together():
            return await asyncio.gather(*coroutines)

        results = self._runner.run(together())
        return results if len(results) > 1 else results[0]

    async def call(self, client, tokens=300, after=0, streamed=False, tenant=None):
        await asyncio.sleep(after)
        with QuotaGuard(store=self.store).options(tenant=tenant):
            return await self._call(client, tokens, streamed)

    async def _call(self, client, tokens, streamed):
        began, started, prompt = self.now, time.monotonic(), "word" * tokens
        try:
            if streamed:
                *_, answer = [chunk async for chunk in client.astream(prompt)]
            else:
                answer = await client.acall(prompt)
        except QuotaError as error:
            return Outcome(began, time.monotonic() - started, error=error)
        return Outcome(began, time.monotonic() - started, answer["modelVersion"])

    async def chat(self, client, calls, every, after=0, **call):
        arrivals = (after + every * number for number in range(calls))
        return await asyncio.gather(*(self.call(client, after=at, **call) for at in arrivals))

    async def job(self, client, calls, callers, **call):
        queue, outcomes = iter(range(calls)), []

        async def caller():
            for _ in queue:
                outcomes.append(await self.call(client, **call))

        await asyncio.gather(*(caller() for _ in range(callers)))
        return outcomes


@contextmanager
def project(seed=1):
    with (
        patch("gemini_quota._call.recorder._jitter", random.Random(seed).random),
        FakeGemini(seed=seed) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        yield Project(gemini, runner)


async def cancelled(call, after):
    await asyncio.wait([task := asyncio.ensure_future(call)], timeout=after)
    task.cancel()
    await asyncio.wait([task])


def lost(outcomes):
    return [outcome for outcome in outcomes if outcome.error]


def share(outcomes, model):
    return sum(outcome.model == model for outcome in outcomes) / len(outcomes)


def slowest(outcomes):
    return max(outcome.seconds for outcome in outcomes)
