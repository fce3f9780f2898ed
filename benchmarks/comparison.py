"""Every workload, for ours and for each peer."""

import asyncio
import os

from benchmarks import chart
from benchmarks.contenders import (
    IDEAL,
    LITELLM_QUEUE,
    OURS,
    PEERS,
    STOCK_LANGCHAIN,
    Contender,
    limiter,
)
from benchmarks.page import SUMMARY, publish, table
from benchmarks.race import race
from benchmarks.result import Result
from benchmarks.run import trials
from benchmarks.workload import FLASH, Workload
from benchmarks.workloads import FIXED_MINUTE, LIMITS, PRODUCTION, WORKLOADS

Results = dict[Contender, Result]

_SEED = 1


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
    publish("summary", _summary({w: results[w] for w in PRODUCTION + LIMITS}), SUMMARY)
    return "\n\n".join(map(_details, results, results.values()))


async def _in_virtual_time() -> dict[Workload, Results]:
    fields = dict.fromkeys([*OURS, STOCK_LANGCHAIN, *PEERS, IDEAL], tuple(WORKLOADS.values()))
    del fields[LITELLM_QUEUE]
    fields[limiter(FIXED_MINUTE.quotas[FLASH].rpm)] = (FIXED_MINUTE,)
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(contender: Contender) -> dict[tuple[Workload, int], Result]:
        async with cores:
            return await trials(contender, ((workload, _SEED) for workload in fields[contender]))

    results: dict[Workload, Results] = {workload: {} for workload in WORKLOADS.values()}
    for contender, own in zip(fields, await asyncio.gather(*map(run, fields)), strict=True):
        for (workload, _), result in own.items():
            results[workload][contender] = result
    return results


def _summary(results: dict[Workload, Results]) -> str:
    shown = [*OURS, STOCK_LANGCHAIN]
    rows = []
    for workload, own in results.items():
        best = _best_peer(workload, own)
        cells = [_cell(workload, own[contender]) for contender in (*shown, best)]
        rows.append([workload.name, *cells[:-1], f"{cells[-1]} ({best.label.partition(',')[0]})"])
    return table(["Lost / refused / time", *(who.label for who in shown), "Best peer"], rows)


def _best_peer(workload: Workload, results: Results) -> Contender:
    def rank(peer: Contender) -> tuple[float, ...]:
        result = results[peer]
        return result.lost, result.refused if workload in LIMITS else 0, result.seconds

    return min((peer for peer in PEERS if peer in results), key=rank)


def _cell(workload: Workload, result: Result) -> str:
    cell = f"{result.lost:,} / {result.refused:,} / {result.scores[0].time}"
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
            *(cell for s in result.scores for cell in (f"{s.answers:,}", f"{s.lost:,}", s.time)),
            f"{result.refused:,}",
            result.served(workload.models),
        ]
        for contender, result in results.items()
    ]
    heading = f"### {workload.name}\n\n`{workload.key}`: {workload.description}\n\n"
    return heading + table(["", *heads, "Refused", "Served"], rows)
