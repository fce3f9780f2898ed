"""What a request counts for when its reply does not say, against the simulator's bill."""

import pytest

from gemini_quota import Budget, QuotaError
from gemini_quota.testing import Conditions, Failure, Reply
from tests.frameworks import LangChain
from tests.names import FLASH, PRO
from tests.traffic import cancelled, lost, share


def answers_of(tokens):
    return {"*": Conditions(spread=0, thinking_tokens=tokens, answer_tokens=10)}


def booked(events):
    return sum(event.cost for event in events if event.type in ("answer", "failure"))


def usual_request(tokens=2_000):
    """The dollars of the tests' prompt on Pro, with an answer of this length."""
    return pytest.approx((300 * 2 + tokens * 12) / 1e6, rel=0.01)


@pytest.mark.parametrize("deadline", [20, 300])
def test_every_request_that_is_given_up_counts_as_one_usual_answer(project, deadline):
    project.gemini.conditions = {"*": Conditions(hang=1)}
    client = project.client([PRO], budget=Budget(day=5), deadline=deadline)
    project.run(project.job(client, calls=5, callers=1))
    assert project.status()[0].pool_cost_today / len(project.gemini.requests) == usual_request()


def test_the_usual_answer_is_learned(project):
    project.gemini.conditions, events = answers_of(490), []
    client = project.client([PRO], on_event=events.append)
    project.run(project.job(client, calls=30, callers=1))
    project.run(cancelled(project.call(client), after=1))
    assert events[-1].cost == usual_request(500)


def test_a_hang_costs_no_tenant_anything(project):
    project.gemini.conditions = {"*": Conditions(hang=1)}
    client = project.client([PRO, FLASH], tenant_budget=Budget(day=2), deadline=30)
    tenants = [f"tenant {number}" for number in range(20)]
    project.run(*(project.chat(client, calls=10, every=30, tenant=name) for name in tenants))
    assert {project.status(name)[0].tenant_cost_today for name in tenants} == {0}
    project.gemini.conditions = {"*": Conditions(spread=0)}
    assert not lost(project.run(*(project.call(client, after=200, tenant=n) for n in tenants)))


def test_a_tenant_pays_for_what_a_stalled_stream_has_delivered(project):
    project.gemini.conditions = {"*": Conditions(stall=1, spread=0)}
    client = project.client([PRO], tenant_budget=Budget(day=2), deadline=30)
    assert project.run(project.call(client, streamed=True, tenant="acme")).error.partial
    assert project.status("acme")[0].tenant_cost_today == pytest.approx(project.gemini.bill)


def test_a_tenant_pays_for_its_own_cancellations_and_not_for_anothers(project):
    project.gemini.conditions = {"*": Conditions()}
    client = project.client([PRO], tenant_budget=Budget(day=2))
    for tenant in ["acme"] * 11 + ["globex"]:
        project.run(cancelled(project.call(client, streamed=True, tenant=tenant), after=0.1))
    assert project.status("acme")[0].tenant_cost_today / 11 == usual_request()
    assert project.status("globex")[0].tenant_cost_today == usual_request()


def test_a_stream_that_states_no_usage_counts_for_what_it_delivered(gemini, guard):
    unstated = dict.fromkeys(["candidatesTokenCount", "thoughtsTokenCount"], 0)
    gemini.script(Reply("word" * 30_000, thinking_tokens=0, cut_after=2, usage=unstated))
    with guard.track() as events, pytest.raises(QuotaError):
        LangChain(guard, [PRO]).stream("Hello")
    assert booked(events) == pytest.approx(gemini.bill, rel=0.01)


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
