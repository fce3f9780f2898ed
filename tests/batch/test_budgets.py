"""Budgets on the batch tier."""

import asyncio

import pytest

from gemini_quota import Budget, Kind, QuotaError, QuotaGuard
from gemini_quota.testing import Reply
from langchain_gemini_quota import QuotaAwareChatModel
from tests.batch.rows import BATCH, ROWS, sizes, when_submitted

MANY = [f"row {number}" for number in range(60)]


def model(clock, **options):
    return QuotaAwareChatModel(model=BATCH, guard=QuotaGuard(clock=clock, **options))


def spent(llm):
    return sum(each.cost_today for each in llm.guard.status())


def test_a_budget_holds_however_long_the_jobs_take(gemini, clock):
    gemini.reply, gemini.batch.seconds = lambda _: Reply("a", thinking_tokens=10_000), 200
    results = model(clock, budget=Budget(day=0.5)).batch(MANY, return_exceptions=True)

    errors = [each for each in results if isinstance(each, QuotaError)]
    assert {error.diagnosis.kind for error in errors} == {Kind.BUDGET}
    # Only the last row can pass the cap, as on any tier.
    assert 0.4 < gemini.bill <= 0.5 + gemini.answered[-1].cost
    assert len(errors) + len(gemini.answered) == len(MANY)


def test_rows_that_fit_a_budget_all_get_their_answer_in_a_few_jobs(gemini, clock):
    gemini.batch.seconds = 200
    model(clock, budget=Budget(day=1)).batch(MANY)
    assert len(gemini.batch.jobs) <= 3


@pytest.mark.parametrize("interruptions", [0, 2])
async def test_a_job_stays_booked_when_interrupted_and_is_booked_once(gemini, clock, interruptions):
    llm = model(clock, budget=Budget(day=100))
    for _ in range(interruptions):
        batch = asyncio.ensure_future(llm.abatch(ROWS))
        await when_submitted(clock, gemini, batch)
        batch.cancel()
        await asyncio.wait([batch])
        assert spent(llm) > 0

    await llm.abatch(ROWS)
    assert sizes(gemini) == [12]
    assert spent(llm) == pytest.approx(gemini.bill, rel=0.001)
