"""One contender on one workload in virtual time, with the simulator on the same loop."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from inspect import signature

from benchmarks.callers import WARM_UP_MODEL, prompt
from benchmarks.contenders import Client, Contender
from benchmarks.direct import send
from benchmarks.player import Player
from benchmarks.result import Result, quota_used
from benchmarks.workload import Workload
from gemini_quota.testing import FakeGemini, VirtualLoop
from gemini_quota.testing._clock import START

HORIZON = 2 * 86_400
"""Seconds after which whatever is unanswered counts as lost."""
_WARM_UP = 7_200
"""Seconds before the start: long enough for every spend window and guard to forget that call."""
_RIVAL = "A rival's question"


def run(workload: Workload, contender: Contender, seed: int) -> Result:
    random.seed(seed)
    start = START - timedelta(seconds=_WARM_UP)
    with (
        FakeGemini(seed=seed) as gemini,
        asyncio.Runner(loop_factory=lambda: VirtualLoop(start)) as runner,
    ):
        return runner.run(_Trial(workload, contender, gemini).run(seed))


class _Trial:
    def __init__(self, workload: Workload, contender: Contender, gemini: FakeGemini) -> None:
        self._workload, self._contender, self._gemini = workload, contender, gemini
        self._player = Player(START.timestamp(), HORIZON)
        self._stopped = False

    async def run(self, seed: int) -> Result:
        workload, gemini, player = self._workload, self._gemini, self._player
        await self._build([WARM_UP_MODEL]).acall(prompt(0))
        # Streams with the same guard share a client, as they would in an application.
        guards = dict.fromkeys(traffic.guard for traffic in workload.traffic)
        clients = {guard: self._build(workload.models, guard) for guard in guards}
        await player.until(0)

        gemini.requests.clear()
        gemini.quotas, gemini.spend = workload.quotas, workload.spend
        gemini.conditions, gemini.latency = workload.conditions, workload.latency
        async with asyncio.TaskGroup() as group:
            jobs = self._outage(), self._rival(seed), self._stop_if_hopeless()
            scenery = [group.create_task(job) for job in jobs]
            streams = zip(workload.traffic, workload.arrivals(seed), strict=True)
            scores = await asyncio.gather(
                *(player.play(clients[traffic.guard], traffic, own) for traffic, own in streams)
            )
            for task in scenery:
                task.cancel()
        log = [request for request in gemini.requests if request.texts and request.text != _RIVAL]
        return replace(
            Result.of(scores, log, player.sizes),
            quota_used=quota_used(workload, scores, log, START.timestamp()),
            stopped=self._stopped,
        )

    def _build(self, models: Sequence[str], guard: object = None) -> Client:
        """Build the contender, passing only the options that its `build` function names."""
        build = import_module(f"benchmarks.contenders.{self._contender.module}").build
        wanted = signature(build).parameters
        options = {
            "gemini": self._gemini,
            "retry_soon": self._workload.retry_soon,
            "timeout": self._workload.timeout,
        }
        options = {name: value for name, value in options.items() if name in wanted}
        if callable(guard) and "guard" in wanted:
            options["guard"] = guard()
        return build(list(models), **options, **dict(self._contender.options))

    async def _stop_if_hopeless(self) -> None:
        seen = refused = 0
        while refused < self._workload.most_refusals:
            await asyncio.sleep(60)
            fresh = self._gemini.requests[seen:]
            seen += len(fresh)
            refused += sum(request.refused and request.text != _RIVAL for request in fresh)
        self._stopped = True
        self._player.stop()

    async def _outage(self) -> None:
        if outage := self._workload.outage:
            await self._player.until(outage.start)
            self._gemini.outage(outage.model, outage.seconds)

    async def _rival(self, seed: int) -> None:
        body = {"contents": [{"parts": [{"text": _RIVAL}]}]}
        rival = self._workload.rival
        for arrival in rival(random.Random(f"{seed} rival")) if rival else ():
            await self._player.until(arrival.second)
            send(self._gemini, self._workload.models[0], body, stream=False).release()
