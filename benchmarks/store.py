"""`python -m benchmarks.store`: many paced processes on one distant Redis."""

import asyncio
import math
import time
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import AsyncExitStack

import click

from benchmarks.contenders import BARE_GUARD
from benchmarks.page import table
from benchmarks.process import started
from benchmarks.redis_server import distant, redis_server

_PROCESSES = 8
_CALLS_A_MINUTE = 30_000
_LIMITS = (30_000, 40_000)
_ROUND_TRIP = 0.01
_SECONDS = 90


async def measure(
    limits: Sequence[int] = _LIMITS, calls: int = _CALLS_A_MINUTE, seconds: float = _SECONDS
) -> str:
    heads = ["Declared limit", "Sent", "p99 added delay", "Most in 60 s", "Store warnings"]
    return table(heads, [await _run(limit, calls, seconds) for limit in limits])


async def _run(limit: int, calls_a_minute: int, seconds: float) -> list[str]:
    gap, calls = 60 / calls_a_minute, round(calls_a_minute * seconds / 60)
    async with AsyncExitStack() as stack:
        url, _ = await stack.enter_async_context(redis_server())
        url = await stack.enter_async_context(distant(url, _ROUND_TRIP))
        workers = [
            await stack.enter_async_context(started(BARE_GUARD.venv, GEMINI_QUOTA_STORE=url))
            for _ in range(_PROCESSES)
        ]
        await asyncio.gather(*(worker.do("build_paced", limit=limit) for worker in workers))
        start = time.time() + 1
        due = [start + gap * number for number in range(calls)]
        reports = await asyncio.gather(
            *(w.do("call_at", times=due[first::_PROCESSES]) for first, w in enumerate(workers))
        )
    sent, delays, warnings = (
        sorted(value for report in reports for value in report[name])
        for name in ("sent", "delays", "warnings")
    )
    most = max((bisect_left(sent, at + 60) - index for index, at in enumerate(sent)), default=0)
    return [
        f"{limit:,}",
        f"{len(sent) / calls:.1%}",
        f"{1000 * delays[math.ceil(0.99 * len(delays)) - 1]:,.1f} ms",
        f"{most:,}",
        f"{len(warnings)}, such as: {warnings[0]}" if warnings else "0",
    ]


@click.command(context_settings={"show_default": True})
@click.option("--limit", "limits", multiple=True, default=_LIMITS, help="Declared, a minute.")
@click.option("--calls", type=click.IntRange(1), default=_CALLS_A_MINUTE, help="Made a minute.")
@click.option("--seconds", type=click.IntRange(1), default=_SECONDS, help="For each limit.")
def main(limits: tuple[int, ...], calls: int, seconds: int) -> None:
    """Run eight paced processes on a Redis 10 ms away, with nothing published."""
    print(asyncio.run(measure(limits, calls, seconds)))


if __name__ == "__main__":
    main()
