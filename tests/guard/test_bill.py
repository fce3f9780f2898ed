"""What a request counts for when its reply does not say, against the simulator's bill."""

import asyncio

import pytest

from gemini_quota import Budget, Kind, QuotaError
from gemini_quota.testing import Conditions, Failure, Reply
from tests.frameworks import LangChain
from tests.names import FLASH, PRO
from tests.traffic import lost, share


def answers_of(tokens):
    return {"*": Conditions(spread=0, thinking_tokens=tokens, answer_tokens=10)}


def booked(events):
    return sum(event.cost for event in events if event.type in ("answer", "failure"))


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("tokens", [5_000, 20_000])
def test_calls_that_are_all_given_up_stop_at_the_budget(project, tokens, warm):
    client = project.client([PRO], budget=Budget(day=1), deadline=20)
    if warm:
        project.run(project.call(client))
    project.gemini.conditions = answers_of(tokens)
    outcomes = project.run(project.job(client, calls=30, callers=1))
    assert outcomes[0].error.diagnosis.kind is Kind.DEADLINE
    assert outcomes[-1].error.diagnosis.kind is Kind.BUDGET
    assert project.gemini.bill <= 1 + max(0.1, *(each.cost for each in project.gemini.requests))


def test_cancelled_calls_stop_at_the_budget(project):
    project.gemini.conditions = answers_of(20_000)
    client = project.client([PRO], budget=Budget(day=1))

    async def impatient():
        for _ in range(30):
            await asyncio.wait([call := asyncio.create_task(project.call(client))], timeout=5)
            call.cancel()
            await asyncio.sleep(1)

    project.run(impatient())
    assert project.gemini.bill <= 1.25


def test_a_few_slow_calls_among_answers_are_booked_at_about_their_bill(project):
    project.gemini.conditions, events = {"*": Conditions()}, []
    client = project.client([PRO], deadline=12, on_event=events.append)
    project.run(project.chat(client, calls=20, every=15))
    assert lost(project.run(project.chat(client, calls=150, every=0.5)))
    assert project.gemini.bill <= booked(events) <= 1.3 * project.gemini.bill


def test_a_broken_stream_counts_for_what_it_reported(gemini, guard):
    gemini.script(Reply("Once upon a time", thinking_tokens=60_000, then=Failure("overloaded")))
    with guard.track() as events, pytest.raises(QuotaError):
        LangChain(guard, [PRO]).stream("Hello")
    assert booked(events) >= 0.999 * gemini.bill > 0.7


@pytest.mark.parametrize("tokens", [-10_000_000, 10_000_000])
def test_impossible_usage_is_replaced_by_the_estimate(gemini, guard, tokens):
    gemini.script(Reply(usage={"promptTokenCount": tokens}))
    llm = LangChain(guard, [PRO])
    assert llm.ask()["cost"] == pytest.approx(gemini.bill, rel=0.25)


def test_a_budget_with_too_little_for_one_model_serves_the_call_on_a_cheaper_one(project):
    project.gemini.conditions = answers_of(1_000)
    client = project.client([PRO, FLASH], budget=Budget(ten_minutes=0.8), max_wait=10)
    outcomes = project.run(project.job(client, calls=4, callers=1, tokens=100_000))
    assert not lost(outcomes)
    assert share(outcomes, FLASH) > 0
