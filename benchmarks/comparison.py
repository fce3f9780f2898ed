"""Every workload, for ours and for each peer."""

import asyncio
import os

from benchmarks import chart
from benchmarks.contenders import (
    IDEAL,
    LITELLM,
    LITELLM_QUEUE,
    OURS,
    PEERS,
    PYDANTIC_AI,
    STOCK_LANGCHAIN,
    Contender,
    limiter,
)
from benchmarks.page import SUMMARY, publish, table
from benchmarks.race import race
from benchmarks.result import Result
from benchmarks.run import trials
from benchmarks.workload import FLASH, Workload
from benchmarks.workloads import CONTENTION, FIXED_MINUTE, LIMITS, MONEY, PRODUCTION, SCHEDULING

Results = dict[Contender, Result]

_SEED = 1
_PUBLISHED = PRODUCTION + CONTENTION + SCHEDULING + MONEY + LIMITS


async def measure() -> str:
    results = await _in_virtual_time()
    # Its Redis cannot follow a virtual clock.
    queued = await asyncio.gather(*(race(workload, [LITELLM_QUEUE]) for workload in LIMITS))
    for workload, result in zip(LIMITS, queued, strict=True):
        results[workload][LITELLM_QUEUE] = result
    return write_up(results)


def write_up(results: dict[Workload, Results]) -> str:
    """Publish the chart and the summary, and return the full tables."""
    chart.draw({w: results[w] for w in PRODUCTION}, SUMMARY.with_suffix(".png"))
    summarised = {w: results[w] for w in PRODUCTION + SCHEDULING + MONEY}
    publish("summary", _summary(summarised), SUMMARY)
    return "\n\n".join(map(_details, results, results.values()))


async def _in_virtual_time() -> dict[Workload, Results]:
    fields = dict.fromkeys([*OURS, STOCK_LANGCHAIN, *PEERS, IDEAL], _PUBLISHED)
    del fields[LITELLM_QUEUE]
    # Their thousands of refusals in the other groups would take an hour of the processor.
    fields[LITELLM] = PRODUCTION + LIMITS
    fields[PYDANTIC_AI] = PRODUCTION
    fields[limiter(FIXED_MINUTE.quotas[FLASH].rpm)] = (FIXED_MINUTE,)
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(contender: Contender) -> dict[tuple[Workload, int], Result]:
        async with cores:
            return await trials(contender, ((workload, _SEED) for workload in fields[contender]))

    results: dict[Workload, Results] = {workload: {} for workload in _PUBLISHED}
    for contender, own in zip(fields, await asyncio.gather(*map(run, fields)), strict=True):
        for (workload, _), result in own.items():
            results[workload][contender] = result
    return results


def _summary(results: dict[Workload, Results]) -> str:
    shown = [OURS[0], STOCK_LANGCHAIN]
    rows = []
    for workload, own in results.items():
        best = _best_peer(own)
        cells = [_cell(workload, own[contender]) for contender in (*shown, best)]
        stopped = sum(own[peer].stopped for peer in PEERS if peer in own)
        note = best.label.partition(",")[0] + (f"; {stopped} stopped" if stopped else "")
        rows.append([workload.name, *cells[:-1], f"{cells[-1]} ({note})"])
    return table(["", *(who.label for who in shown), "Best peer"], rows)


def _best_peer(results: Results) -> Contender:
    def rank(peer: Contender) -> tuple[float, ...]:
        result = results[peer]
        return result.stopped, result.lost, result.seconds

    return min((peer for peer in PEERS if peer in results), key=rank)


def _cell(workload: Workload, result: Result) -> str:
    if result.stopped:
        return f"stopped at {result.refused:,} refused"
    times = ", ".join(s.time for s in result.scores if s.job or s is result.scores[0])
    cell = f"{result.lost:,} lost, {result.refused:,} refused, {times}"
    if workload in PRODUCTION and len(workload.models) > 1:
        return f"{cell}, {result.served(workload.models).partition(',')[0]}"
    return cell


def _details(workload: Workload, results: Results) -> str:
    heads = [
        f"{head}, {traffic.name}" if len(workload.traffic) > 1 else head
        for traffic in workload.traffic
        for head in ("Answers", "Lost", "Time")
    ]
    rows = [
        [
            contender.label,
            *(
                "stopped" if result.stopped else cell
                for score in result.scores
                for cell in (f"{score.answers:,}", score.losses, score.time)
            ),
            f"{result.refused:,}",
            "" if result.stopped else result.served(workload.models),
        ]
        for contender, result in results.items()
    ]
    heading = f"### {workload.name}\n\n`{workload.key}`: {workload.description}\n\n"
    return heading + table(["", *heads, "Refused", "Served"], rows)
