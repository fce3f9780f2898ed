"""Makes a stream of calls on schedule, and records the outcome of each."""

import asyncio
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress

from benchmarks.callers import prompt
from benchmarks.contenders import Client
from benchmarks.result import Call, Score
from benchmarks.workload import Arrival, Traffic


class Player:
    def __init__(self, start: float, horizon: float) -> None:
        """Seconds count from `start`. Whatever is unanswered at the `horizon` is lost."""
        self._start, self._horizon = start, horizon
        self._timeouts: set[asyncio.Timeout] = set()
        self.sizes: list[int] = []
        """The tokens of each prompt, by its number."""

    async def play(self, client: Client, traffic: Traffic, arrivals: Sequence[Arrival]) -> Score:
        first = len(self.sizes)
        self.sizes += [arrival.tokens for arrival in arrivals]
        calls = [Call(arrival.second, self._horizon, answered=False) for arrival in arrivals]
        errors: Counter[str] = Counter()
        queue = enumerate(arrivals)

        async def caller() -> None:
            for index, arrival in queue:
                await self.until(arrival.second)
                began, text, chunks = self._now(), prompt(first + index, arrival.tokens), 0
                tenant = traffic.tenants and f"{traffic.name} {index % traffic.tenants}"
                try:
                    with client.as_tenant(tenant) if tenant else nullcontext():
                        if traffic.streamed:
                            async for _ in client.astream(text):
                                chunks += 1
                            answered = chunks
                        else:
                            answered = client.text(await client.acall(text))
                except Exception as error:
                    errors[type(error).__name__] += 1
                    answered = False
                calls[index] = Call(began, self._now(), bool(answered), chunks)

        with suppress(TimeoutError):
            async with asyncio.timeout(self._horizon - self._now()) as timeout:
                self._timeouts.add(timeout)
                await asyncio.gather(*(caller() for _ in range(traffic.callers or len(arrivals))))
        self._timeouts.discard(timeout)
        if errors:
            print(f"  {traffic.name} lost to {dict(errors)}", file=sys.stderr)
        return Score.of(traffic, calls)

    def stop(self) -> None:
        for timeout in self._timeouts:
            timeout.reschedule(0)

    async def until(self, second: float) -> None:
        if second > self._now():
            await asyncio.sleep(second - self._now())

    def _now(self) -> float:
        return time.time() - self._start
