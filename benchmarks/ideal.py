"""A queue that knows the limit: first come, first served, each as soon as the minute has room."""

from benchmarks.result import Call, Result, Score
from benchmarks.workload import Workload


def ideal_queue(workload: Workload, seed: int) -> Result:
    [traffic], [arrivals], [model] = workload.traffic, workload.arrivals(seed), workload.models
    quota = workload.quotas[model]
    sent: list[float] = []
    for arrival in arrivals:
        # There is room once the request that went a whole limit earlier has left the window.
        earlier = sent[-quota.rpm] if len(sent) >= quota.rpm else -60
        room = earlier + 60 if quota.sliding else (earlier // 60 + 1) * 60
        sent.append(max(arrival.second, room))
    calls = [
        Call(arrival.second, second + workload.ideal_answer, answered=True)
        for arrival, second in zip(arrivals, sent, strict=True)
    ]
    return Result(scores=[Score.of(traffic, calls)], refused=0, answered_by={model: len(calls)})
