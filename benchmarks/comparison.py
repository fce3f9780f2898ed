"""Every workload, for ours and for each peer."""

import asyncio
import os
from collections.abc import Collection

from benchmarks import cache, chart
from benchmarks.contenders import (
    IDEAL,
    LITELLM,
    LITELLM_QUEUE,
    OURS,
    PEERS,
    PYDANTIC_AI,
    STOCK_LANGCHAIN,
    TUNED_LANGCHAIN,
    Contender,
    limiter,
)
from benchmarks.page import SUMMARY, publish, table
from benchmarks.race import race
from benchmarks.result import Result
from benchmarks.run import trials
from benchmarks.workload import FLASH, Workload
from benchmarks.workloads import (
    CONTENTION,
    FIXED_MINUTE,
    LIMITS,
    MONEY,
    PRODUCTION,
    SCHEDULING,
    TENANTS,
    WORKLOADS,
)

Results = dict[Contender, Result]

_SEED = 1
_SUMMARISED = PRODUCTION + SCHEDULING + MONEY + TENANTS
_PUBLISHED = PRODUCTION + CONTENTION + SCHEDULING + MONEY + TENANTS + LIMITS

_FOR_EVERY_PEER = [WORKLOADS[key] for key in ("spend-learned", "spend-overrun", "tenants-tpm")]

# The workloads that each contender runs.
_FIELDS = {
    **dict.fromkeys([*OURS, STOCK_LANGCHAIN, TUNED_LANGCHAIN], _PUBLISHED),
    # The other workloads would take these two an hour, for their thousands of refusals.
    PYDANTIC_AI: (*PRODUCTION, *_FOR_EVERY_PEER),
    LITELLM: (*PRODUCTION, *_FOR_EVERY_PEER, *LIMITS),
    IDEAL: _PUBLISHED,
    limiter(FIXED_MINUTE.quotas[FLASH].rpm): (FIXED_MINUTE,),
}


async def measure() -> str:
    results = await _in_virtual_time(_FIELDS)
    queued = await asyncio.gather(*map(_with_litellms_queue, LIMITS))
    for workload, result in zip(LIMITS, queued, strict=True):
        results[workload][LITELLM_QUEUE] = result
    return write_up(results)


async def measure_peers() -> None:
    """Fill the cache with the runs that neither our code nor the machine's load can change."""
    await _in_virtual_time([contender for contender in _FIELDS if contender not in OURS])


async def _with_litellms_queue(workload: Workload) -> Result:
    """This runs in real time, because the queue's Redis cannot follow a virtual clock."""
    if (result := cache.load(LITELLM_QUEUE, workload, _SEED)) is None:
        result = await race(workload, [LITELLM_QUEUE])
        cache.save(LITELLM_QUEUE, workload, _SEED, result)
    return result


def write_up(results: dict[Workload, Results]) -> str:
    """Publish the chart and the summary, and return the full tables."""
    chart.draw({w: results[w] for w in PRODUCTION}, SUMMARY.with_suffix(".png"))
    summarised = {w: results[w] for w in _SUMMARISED}
    publish("summary", _summary(summarised), SUMMARY)
    return "\n\n".join(map(_details, results, results.values()))


async def _in_virtual_time(contenders: Collection[Contender]) -> dict[Workload, Results]:
    cores = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(contender: Contender) -> dict[tuple[Workload, int], Result]:
        async with cores:
            return await trials(contender, ((workload, _SEED) for workload in _FIELDS[contender]))

    results: dict[Workload, Results] = {workload: {} for workload in _PUBLISHED}
    for contender, own in zip(contenders, await asyncio.gather(*map(run, contenders)), strict=True):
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
        return result.stopped, result.scores[0].lost, result.lost, result.seconds

    return min((peer for peer in PEERS if peer in results), key=rank)


def _cell(workload: Workload, result: Result) -> str:
    if result.stopped:
        return f"stopped at {result.refused:,} refused"
    named = len(result.scores) > 1
    parts = [f"{f'{s.name}: ' * named}{s.lost:,} lost, {s.time}" for s in result.scores]
    parts.append(f"{result.refused:,} refused")
    if len(workload.models) > 1:
        parts.append(result.served(workload.models))
    if workload.busy:
        parts.append(f"{result.quota_used:.1%} of the limit used")
    return "; ".join(parts)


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
