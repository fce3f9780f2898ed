"""The promise of a budget, against the simulator's bill."""

import itertools
import random
from datetime import UTC, datetime

import pytest

from gemini_quota import Budget, Kind, QuotaGuard
from gemini_quota._ledger.account import Cost
from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.lease import draw, lease
from gemini_quota._ledger.limit import budget_limits
from gemini_quota._ledger.outcomes import Charged, abandoned
from gemini_quota._ledger.state import NEW_POOL
from gemini_quota._ledger.window import Load, Period
from gemini_quota.testing import Conditions, Reply
from tests import traffic
from tests.names import FLASH, PRO
from tests.traffic import lost, slowest

NOW = 1_767_614_400.0


def assert_holds(gemini, cap, *, used=0.9):
    dearest = max(request.cost for request in gemini.requests)
    assert used * cap <= gemini.bill <= cap + max(0.1 * cap, dearest)


@pytest.mark.parametrize("seed", range(12))
def test_the_bill_ends_near_the_cap_whatever_the_bursts_and_lengths(clean_environment, seed):
    dice = random.Random(seed)
    cap, models = dice.choice([0.3, 1, 3]), dice.choice([[PRO], [FLASH], [PRO, FLASH]])
    budget = Budget(**{dice.choice(["day", "month"]): cap})
    with traffic.project(seed) as project:
        client = project.client(models, budget=budget, make=dice.choice([QuotaGuard, impatient]))
        outcomes = []
        while not lost(outcomes):
            # What one burst teaches about lengths says nothing about the next.
            thinking = dice.choice([300, 3_000, 20_000])
            project.gemini.conditions = {"*": Conditions(thinking_tokens=thinking, spread=0.4)}
            calls, tokens = dice.choice([1, 10, 60]), dice.choice([20, 5_000])
            outcomes = project.run(project.job(client, calls, callers=calls, tokens=tokens))
        assert {call.error.diagnosis.kind for call in lost(outcomes)} == {Kind.BUDGET}
        assert_holds(project.gemini, cap)


def impatient(**options):
    return QuotaGuard.batch(wait_for_reset=False, **options)


def test_a_burst_of_long_answers_after_many_short_ones(project):
    client = project.client([PRO], budget=Budget(day=5))
    project.run(project.job(client, calls=20, callers=20))
    project.gemini.conditions = {"*": Conditions(thinking_tokens=20_000, spread=0)}
    project.run(project.job(client, calls=300, callers=300))
    assert_holds(project.gemini, 5)


def test_a_budget_far_from_its_cap_slows_nothing(project):
    project.gemini.conditions = {"*": Conditions(spread=0)}
    calls = project.run(project.job(project.client(budget=Budget(day=50)), 150, callers=150))
    assert slowest(calls) == pytest.approx(6.4, abs=0.01)


@pytest.mark.parametrize(("model", "cap"), [(FLASH, 10), (PRO, 5), (PRO, 4.75)])
def test_a_batch_near_the_cap_leaves_room_for_a_normal_call(project, model, cap):
    project.gemini.conditions = {"*": Conditions(spread=0, startup=100)}
    budget = {"budget": Budget(day=cap)}
    _, chat = project.run(
        project.job(project.client([model], QuotaGuard.batch, **budget), calls=60, callers=60),
        project.call(project.client([model], **budget), after=1),
    )
    assert chat.seconds < 107


def test_a_guard_without_a_budget_counts_but_holds_nobody_up(project):
    project.gemini.conditions = {"*": Conditions(spread=0)}
    _, budgeted = project.run(
        project.job(project.client([PRO]), calls=40, callers=40),
        project.call(project.client([PRO], budget=Budget(day=2)), after=1),
    )
    assert budgeted.seconds < 6.5
    assert project.status()[0].pool_cost_today == pytest.approx(project.gemini.bill)


def test_one_long_answer_does_not_make_a_small_budget_refuse_for_ever(project):
    client = project.client([PRO], budget=Budget(day=0.1))
    project.gemini.script(Reply(thinking_tokens=60_000))
    project.run(project.call(client))
    assert project.run(project.call(client, tokens=1)).error
    assert project.run(project.call(client, tokens=1, after=86_400)).model == PRO


def test_passing_80_percent_is_one_event_and_the_status_shows_the_stop(project):
    events, budget = [], Budget(day=0.5, month=100)
    client = project.client([PRO], budget=budget, on_event=events.append)
    project.run(project.job(client, calls=10, callers=1))
    month, day = project.status(budget=budget)[0].budgets
    assert (day.left, day.stopped) == (pytest.approx(0.5 - project.gemini.bill), False)
    project.run(project.job(client, calls=10, callers=1))
    assert [event.quota_id for event in events if event.type == "budget"] == ["budget-day"]
    month, day = project.status()[0].budgets  # As the command line sees it, with no budget.
    assert (day.stopped, month.stopped) == (True, False)
    assert day.renews_at == datetime(2026, 1, 6, 8, tzinfo=UTC)


def test_calls_that_wait_for_the_next_day_sleep_until_their_turn(project, monkeypatch):
    clock, sleeps = type(project.gemini._gate.clock), []
    asleep = clock.asleep
    monkeypatch.setattr(clock, "asleep", lambda *args: sleeps.append(1) or asleep(*args))
    client = project.client([PRO], QuotaGuard.batch, budget=Budget(day=1))
    assert not lost(project.run(project.job(client, calls=300, callers=300)))
    days = project.now // 86_400 + 1
    # Only the first in line wakes meanwhile, every ten minutes, to log its progress.
    assert days > 7 and len(sleeps) < 4 * 300 + days * 24 * 6


def test_a_ctrl_c_at_the_store_loses_no_spending(project, monkeypatch):
    client, update, updates = project.client([PRO]), project.store.update, itertools.count()

    def interrupted_at_the_answer(*arguments):
        if next(updates) == 1:
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr(project.store, "update", interrupted_at_the_answer)
    with pytest.raises(KeyboardInterrupt):
        client.call("Hello")
    client.call("Hello")
    [status] = QuotaGuard(store=project.store).status()
    assert status.pool_cost_today == pytest.approx(project.gemini.bill)


def test_what_a_lease_leaves_unused_is_returned():
    def ask(most):
        budget = tuple(budget_limits(Budget(day=1_000)))
        return Ask(PRO, Load(1, 10, 0.01), budget, Cost(1, 0.01, 0.01, most))

    state, left = lease(admit(NEW_POOL, ask(0.8), NOW)[0], ask(0.8), 10, NOW)
    for _ in range(10):
        one, left = draw(left, ask(0.1), NOW)
        state = abandoned(state, one, NOW, Charged.NOTHING)
    state = abandoned(state, left, NOW, Charged.NOTHING)
    assert state.account.in_flight(Period.DAY, NOW).most == pytest.approx(0.8)
