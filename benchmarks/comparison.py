"""Every workload, for ours and for each peer."""

import asyncio

from benchmarks import chart
from benchmarks.callers import SHORT
from benchmarks.contenders import LITELLM_QUEUE, OURS, PEERS, Contender, limiter
from benchmarks.page import PAGE, table, verdict
from benchmarks.race import Result, race
from benchmarks.workloads import FIXED_MINUTE, FLASH, WORKLOADS, Workload

Results = dict[Contender, Result]


async def measure() -> str:
    entries = sorted(((w, who) for w in WORKLOADS for who in _field(w)), key=_starting_order)
    races = (race(workload, [contender]) for workload, contender in entries)
    finished = dict(zip(entries, await asyncio.gather(*races), strict=True))
    results = {w: {who: finished[w, who] for who in _field(w)} for w in WORKLOADS}
    chart.draw(results, PAGE.with_suffix(".png"))
    return "\n\n".join([_summary(results), *map(_details, results, results.values())])


def _field(workload: Workload) -> list[Contender]:
    told = [limiter(FIXED_MINUTE.quotas[FLASH].rpm)] if workload is FIXED_MINUTE else []
    return [*OURS, *PEERS, *told]


def _starting_order(entry: tuple[Workload, Contender]) -> tuple[bool, float, bool]:
    """Brief races need the machine to themselves. After them, the longest go first."""
    workload, contender = entry
    # The queue can sleep through a brief workload, and must not wake during another's.
    return not workload.brief, -workload.possible, contender is LITELLM_QUEUE


def _summary(results: dict[Workload, Results]) -> str:
    rows = []
    for workload, own in results.items():
        best = min(PEERS, key=lambda peer: (own[peer].lost, own[peer].refused, own[peer].seconds))
        quickest = min(PEERS, key=lambda peer: (own[peer].lost, own[peer].seconds))
        seconds = workload.most_seconds or own[quickest].seconds
        target = f"≤ {workload.most_refused}, ≤ {_seconds(seconds)}"
        if workload.uses_up:
            target += f", all of {_short(workload.uses_up)} used"
        rows.append(
            [
                workload.name,
                *(_score(own[ours]) for ours in OURS),
                f"{_score(own[best])} ({best.label.partition(',')[0]})",
                target,
                _judge(workload, [own[ours] for ours in OURS], seconds),
            ]
        )
    heads = ["Requests refused, time", *(ours.label for ours in OURS), "Best peer", "Target", ""]
    return table(heads, rows)


def _judge(workload: Workload, results: list[Result], seconds: float) -> str:
    checks = {
        "answers lost": all(result.lost == 0 for result in results),
        "refusals": all(result.refused <= workload.most_refused for result in results),
        "time": all(result.seconds <= seconds for result in results),
    }
    if model := workload.uses_up:
        day = workload.quotas[model].rpd
        checks["quota unused"] = all(result.answered_by[model] == day for result in results)
    return verdict(checks)


def _details(workload: Workload, results: Results) -> str:
    size = f" of {workload.tokens:,} tokens" if workload.tokens != SHORT else ""
    rows = [
        [contender.label, r.answers, r.lost, r.refused, _seconds(r.seconds), _who(workload, r)]
        for contender, r in results.items()
    ]
    return (
        f"### {workload.name}\n\n"
        f"{workload.prompts} prompts{size} from {workload.callers} callers; {workload.limits}. "
        f"Possible: {workload.possible:g} s.\n\n"
        + table(["", "Answers", "Lost", "Refused", "Time", "Answered by"], rows)
    )


def _score(result: Result) -> str:
    lost = f", {result.lost} lost" if result.lost else ""
    return f"{result.refused}, {_seconds(result.seconds)}{lost}"


def _seconds(seconds: float) -> str:
    return f"{seconds:.{2 if seconds < 10 else 1}f} s"


def _who(workload: Workload, result: Result) -> str:
    counts = {model: result.answered_by[model] for model in workload.models}
    who = ", ".join(f"{_short(model)} {count}" for model, count in counts.items() if count)
    return f"{who} ({result.shrunk} shrunk)" if result.shrunk else who


def _short(model: str) -> str:
    return model.removeprefix("gemini-").removesuffix("-latest").title()
