"""Half an hour of more demand than quota, on the virtual clock."""

from benchmarks.callers import prompt, work_through
from benchmarks.contenders import Client
from benchmarks.page import table
from benchmarks.workload import FLASH, Workload
from benchmarks.workloads import FIXED_MINUTE, SLIDING_MINUTE
from gemini_quota import QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualClock
from langchain_gemini_quota import QuotaAwareChatModel

_MINUTES = 30
_CALLERS = (4, 20)


async def measure() -> str:
    heads = [
        "",
        "Answers",
        "Lost",
        "Quota used",
        "Refused, first minute",
        "Refused later",
        "Per 50 answers",
    ]
    rows = [
        await _saturate(workload, callers)
        for callers in _CALLERS
        for workload in (FIXED_MINUTE, SLIDING_MINUTE)
    ]
    return table(heads, rows)


async def _saturate(workload: Workload, callers: int) -> list[object]:
    clock = VirtualClock()
    start, quota = clock.now(), _MINUTES * workload.quotas[FLASH].rpm
    prompts = list(map(prompt, range(quota + callers)))
    with FakeGemini(workload.quotas, clock=clock) as gemini:
        llm = QuotaAwareChatModel(model=FLASH, guard=QuotaGuard(clock=clock))
        answers = await work_through(Client(llm.invoke, llm.ainvoke), prompts, callers)
    in_time = sum(request.time < start + 60 * _MINUTES for request in gemini.answered)
    refused = [r.time - start for r in gemini.refused if r.time < start + 60 * _MINUTES]
    first = sum(moment < 60 for moment in refused)
    return [
        f"{workload.name}, {callers} callers",
        in_time,
        len(prompts) - answers,
        f"{in_time / quota:.1%}",
        first,
        len(refused) - first,
        f"{50 * len(refused) / in_time:.2f}",
    ]
