"""One contender on one workload in virtual time, with the simulator on the same loop."""

import asyncio
import random
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from inspect import signature

from benchmarks.callers import WARM_UP_MODEL, prompt
from benchmarks.contenders import Client, Contender
from benchmarks.result import Call, Result, Score
from benchmarks.workload import Arrival, Traffic, Workload
from gemini_quota.testing import FakeGemini, VirtualLoop
from gemini_quota.testing._clock import START
from gemini_quota.testing._direct import send

HORIZON = 2 * 86_400
"""Seconds after which whatever is unanswered counts as lost."""
_WARM_UP = 120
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
        self._sizes: list[int] = []
        self._errors: Counter[str] = Counter()

    async def run(self, seed: int) -> Result:
        workload, gemini = self._workload, self._gemini
        await self._build([WARM_UP_MODEL]).acall(prompt(0))
        # Streams with the same guard share a client, as they would in an application.
        guards = dict.fromkeys(traffic.guard for traffic in workload.traffic)
        clients = {guard: self._build(workload.models, guard) for guard in guards}
        await _until(0)

        gemini.requests.clear()
        gemini.quotas, gemini.spend = workload.quotas, workload.spend
        gemini.conditions, gemini.latency = workload.conditions, workload.latency
        async with asyncio.TaskGroup() as group:
            scenery = [group.create_task(self._outage()), group.create_task(self._rival(seed))]
            streams = zip(workload.traffic, workload.arrivals(seed), strict=True)
            scores = await asyncio.gather(
                *(self._play(clients[traffic.guard], traffic, own) for traffic, own in streams)
            )
            for task in scenery:
                task.cancel()
        if self._errors:
            print(f"  lost to {dict(self._errors)}", file=sys.stderr)
        log = [request for request in gemini.requests if request.texts and request.text != _RIVAL]
        return Result.of(scores, log, self._sizes)

    def _build(self, models: Sequence[str], guard: object = None) -> Client:
        """Each contender takes those of the options that its `build` names."""
        build = import_module(f"benchmarks.contenders.{self._contender.module}").build
        wanted = signature(build).parameters
        options = {"gemini": self._gemini, "retry_soon": self._workload.retry_soon}
        options = {name: value for name, value in options.items() if name in wanted}
        if callable(guard) and "guard" in wanted:
            options["guard"] = guard()
        return build(list(models), **options, **dict(self._contender.options))

    async def _play(self, client: Client, traffic: Traffic, arrivals: list[Arrival]) -> Score:
        first = len(self._sizes)
        self._sizes += [arrival.tokens for arrival in arrivals]
        calls = [Call(arrival.second, HORIZON, answered=False) for arrival in arrivals]
        queue = enumerate(arrivals)

        async def caller() -> None:
            for index, arrival in queue:
                await _until(arrival.second)
                began = _now()
                answered = await self._ask(client, traffic, prompt(first + index, arrival.tokens))
                calls[index] = Call(began, _now(), answered)

        with suppress(TimeoutError):
            async with asyncio.timeout(HORIZON):
                await asyncio.gather(*(caller() for _ in range(traffic.callers or len(arrivals))))
        return Score.of(traffic, calls)

    async def _ask(self, client: Client, traffic: Traffic, text: str) -> bool:
        try:
            if traffic.streamed:
                return bool([chunk async for chunk in client.astream(text)])
            return bool(client.text(await client.acall(text)))
        except Exception as error:
            self._errors[type(error).__name__] += 1
            return False

    async def _outage(self) -> None:
        if outage := self._workload.outage:
            await _until(outage.start)
            self._gemini.outage(outage.model, outage.seconds)

    async def _rival(self, seed: int) -> None:
        body = {"contents": [{"parts": [{"text": _RIVAL}]}]}
        rival = self._workload.rival
        for arrival in rival(random.Random(f"{seed} rival")) if rival else ():
            await _until(arrival.second)
            send(self._gemini, self._workload.models[0], body, stream=False).release()


def _now() -> float:
    return time.time() - START.timestamp()


async def _until(second: float) -> None:
    if second > _now():
        await asyncio.sleep(second - _now())
