import asyncio
from datetime import timedelta

import pytest

from gemini_quota import Budget, Limits, MemoryStore, QuotaGuard
from gemini_quota.testing import Conditions, FakeGemini, Quota, VirtualLoop
from tests.frameworks import Genai
from tests.names import FLASH, PRO

ROWS = 45


@pytest.mark.parametrize(
    ("models", "quota", "options"),
    [
        ([FLASH], Quota(), {}),
        ([FLASH], Quota(rpm=5), {"limits": {FLASH: Limits(rpm=5)}}),
        ([FLASH], Quota(rpd=10), {}),
        ([FLASH], Quota(), {"budget": Budget(day=0.05)}),
        ([FLASH], Quota(), {"tenant_budget": Budget(day=0.05)}),
        ([PRO, FLASH], Quota(rpd=20), {"limits": {PRO: Limits(rpd=20)}}),
    ],
)
def test_an_early_forecast_matches_the_bill_and_the_end(models, quota, options):
    guard = QuotaGuard.batch(store=MemoryStore(), **options)

    async def main(app):
        with guard.job(calls=ROWS) as job, guard.track() as events:
            assert job.forecast is None
            for row in range(ROWS):
                await app.ainvoke("Hello")
                if row == 10:
                    early = job.forecast
        return early, events[-1].time, asyncio.get_running_loop().elapsed

    with (
        FakeGemini({models[0]: quota}, conditions={"*": Conditions(spread=0)}) as gemini,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):
        app = Genai(guard, models)
        forecast, ended, seconds = runner.run(main(app))
    assert forecast.cost == pytest.approx(gemini.bill, rel=0.1)
    assert abs(forecast.finishes_at - ended) <= timedelta(seconds=0.2 * seconds)


def test_there_is_no_forecast_without_calls(app, guard):
    with guard.job() as job:
        app.ask()
    assert job.forecast is None
