"""How near `job.forecast` is to a job's real cost and end, once 5% of its rows are answered."""

import asyncio
import logging
import random
import time
from typing import Any, NamedTuple

from google import genai

from benchmarks.page import table
from benchmarks.workload import FLASH, PRO
from gemini_quota import Budget, Limits, MemoryStore, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Conditions, FakeGemini, Quota, VirtualLoop

ROWS, CALLERS, SEEDS = 4_000, 32, (1,)


class Scenario(NamedTuple):
    name: str
    quota: Quota
    options: dict[str, Any]
    models: tuple[str, ...] = (FLASH,)
    """The quota is the first model's."""


SCENARIOS = (
    Scenario("No limit", Quota(), {}),
    Scenario("150 a minute, declared", Quota(rpm=150), {"limits": {FLASH: Limits(rpm=150)}}),
    Scenario("60 a minute, learned", Quota(rpm=60, sliding=True), {}),
    Scenario(
        "50,000 tokens a minute, declared",
        Quota(tpm=50_000),
        {"limits": {FLASH: Limits(tpm=50_000)}},
    ),
    Scenario("1,500 a day, declared", Quota(rpd=1_500), {"limits": {FLASH: Limits(rpd=1_500)}}),
    Scenario("150 a day, learned", Quota(rpd=150), {}),
    Scenario("A budget of $4 a day", Quota(), {"budget": Budget(day=4)}),
    Scenario(
        "Pro at 1,000 a day, declared, then Flash",
        Quota(rpd=1_000),
        {"limits": {PRO: Limits(rpd=1_000)}},
        (PRO, FLASH),
    ),
)


async def measure() -> str:
    rows = [await asyncio.to_thread(_row, scenario) for scenario in SCENARIOS]
    return table(["Limit", "Bill", "Error in cost", "Time", "Error in time"], rows)


def errors(scenario: Scenario, seed: int, rows: int = ROWS) -> tuple[float, float, float, float]:
    """Return the simulator's bill and the job's seconds, each followed by the forecast's error."""
    quotas, conditions = {scenario.models[0]: scenario.quota}, {"*": Conditions()}
    with (
        FakeGemini(quotas, conditions=conditions, seed=seed) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        guard = QuotaGuard.batch(store=MemoryStore(), **scenario.options)
        client = quota_aware(genai.Client(), fallbacks=scenario.models[1:], guard=guard)
        job = _job(guard, client, scenario.models[0], random.Random(seed), rows)
        cost, expected, seconds = runner.run(job)
    return gemini.bill, cost / gemini.bill - 1, seconds, expected / seconds - 1


async def _job(
    guard: QuotaGuard, client: genai.Client, model: str, dice: random.Random, rows: int
) -> tuple[float, float, float]:
    prompts = ("word " * dice.randint(100, 900) for _ in range(rows))
    began, forecasts = time.time(), []

    async def caller() -> None:
        for prompt in prompts:
            await client.aio.models.generate_content(model=model, contents=prompt)
            if job.done >= rows / 20 and not forecasts:
                forecasts.append(job.forecast)

    with guard.job(calls=rows) as job:
        await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return forecasts[0].cost, forecasts[0].finishes_at.timestamp() - began, time.time() - began


def _row(scenario: Scenario) -> list[str]:
    bills, costs, seconds, times = zip(*(errors(scenario, seed) for seed in SEEDS), strict=True)
    hours = seconds[0] / 3600
    return [
        scenario.name,
        f"${bills[0]:.2f}",
        ", ".join(f"{error:+.0%}" for error in costs),
        f"{hours:.1f} h" if hours > 2 else f"{seconds[0] / 60:.0f} min",
        ", ".join(f"{error:+.0%}" for error in times),
    ]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    print(asyncio.run(measure()))
