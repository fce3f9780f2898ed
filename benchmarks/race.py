"""One job, run in real time by one or more processes against a simulator of their own."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime

from benchmarks.contenders import LITELLM_QUEUE, Contender
from benchmarks.process import MEMORY, Worker, worker
from benchmarks.redis_server import redis_server
from benchmarks.result import Result, Score
from benchmarks.workload import Workload
from gemini_quota._runtime.clock import Clock
from gemini_quota.testing import FakeGemini

_NOON = datetime(2026, 1, 5, 12, tzinfo=UTC).timestamp()

turn = asyncio.Lock()
"""Races hold this lock while they need a whole core: at their start and in their first burst."""
_FIRST_BURST = 1.0


class _Stopwatch(Clock):
    """A real-time clock that starts on a whole minute, an hour after the warm-up call."""

    _started: float | None = None

    def start(self) -> None:
        self._started = time.monotonic()

    def monotonic(self) -> float:
        return self.now()

    def now(self) -> float:
        return _NOON + (-3_600 if self._started is None else time.monotonic() - self._started)


async def race(
    workload: Workload,
    processes: Sequence[Contender],
    store: str = MEMORY,
    meanwhile: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
) -> Result:
    """Run the workload's job. Several races can run at once, since they take turns to start."""
    [prompts] = workload.arrivals(seed=0)
    clock = _Stopwatch()
    async with AsyncExitStack() as stack:
        async with turn:
            gemini = stack.enter_context(FakeGemini(clock=clock, latency=workload.latency))
            workers = []
            for position, contender in enumerate(processes):
                if contender is LITELLM_QUEUE:
                    url, _ = await stack.enter_async_context(redis_server())
                    contender = contender._replace(options=(("redis", url),))
                starting = worker([contender], workload.models, gemini, store)
                workers.append(ready := await stack.enter_async_context(starting))
                share = list(range(position, len(prompts), len(processes)))
                await ready.do("write_prompts", numbers=share, tokens=prompts[0].tokens)
            _impose(workload, gemini)
            running = asyncio.create_task(_run(workload, workers, gemini, clock))
            await asyncio.wait([running], timeout=_FIRST_BURST)
        result, _ = await asyncio.gather(running, meanwhile())
    print(
        f"{workload.name}, {processes[0].label}, {store.partition(':')[0]}: "
        f"{result.lost} lost, {result.refused} refused, {result.seconds:.2f} s",
        file=sys.stderr,
    )
    return result


def _impose(workload: Workload, gemini: FakeGemini) -> None:
    gemini.requests.clear()
    gemini.quotas, gemini.spend = workload.quotas, workload.spend
    if workload.outage:
        gemini.outage(workload.outage.model, workload.outage.seconds)


async def _run(
    workload: Workload, workers: list[Worker], gemini: FakeGemini, clock: _Stopwatch
) -> Result:
    [job], [prompts] = workload.traffic, workload.arrivals(seed=0)
    callers = job.callers // len(workers)
    clock.start()
    answers = sum(await asyncio.gather(*(w.do("work_through", callers=callers) for w in workers)))
    lost, seconds = len(prompts) - answers, clock.now() - _NOON
    score = Score(name=job.name, job=True, answers=answers, lost=lost, finished=seconds)
    log = [request for request in gemini.requests if request.texts]
    return Result.of([score], log, [prompt.tokens for prompt in prompts])
