"""Budgets, the spend limit in dollars, and tiers. `test_budgets.py` tests the cap itself."""

import asyncio

import pytest

from gemini_quota import Budget, Limits, Price, QuotaError, QuotaGuard
from gemini_quota.testing import Conditions, Failure, Quota, Reply, Spend
from tests.names import FLASH, PRO, long_prompt
from tests.traffic import lost, share, slowest

STEADY = {"*": Conditions(spread=0)}
ANSWER = 6.4
LARGE = {"tokens": 100_000}  # With its answer, 21 cents on Pro.


@pytest.mark.parametrize("period", ["day", "month"])
def test_a_budget_stops_calls_unsent_and_says_whose_it_is(app, gemini, clock, caplog, period):
    llm = app([PRO], budget=Budget(**{period: 0.3}))
    with pytest.raises(QuotaError, match=f"your own budget for the {period}") as raised:
        llm.ask_all(map(str, range(20)), 1)
    assert 0.25 < gemini.bill <= 0.3
    assert not gemini.refused and {request.model for request in gemini.requests} == {PRO}
    renews = {"day": "01-06 08:00", "month": "02-01 08:00"}[period]
    assert f"{raised.value.retry_at:%m-%d %H:%M}" == renews
    assert caplog.text.count("80% of your budget") == 1


def test_a_guard_that_waits_for_resets_waits_for_its_budget(project):
    client = project.client([PRO], make=QuotaGuard.batch, budget=Budget(day=1))
    assert not lost(project.run(project.job(client, calls=10, callers=3, **LARGE)))
    assert project.now == pytest.approx((20 + 24) * 3_600, abs=60)


def test_reset_forgets_limits_but_not_the_money(app, gemini, guard):
    llm = app([PRO], budget=Budget(day=0.03))
    llm.ask()
    guard.reset()
    with pytest.raises(QuotaError, match="budget"):
        llm.ask()


def test_ten_minutes_paces_from_the_first_call_and_chat_goes_first(project):
    project.gemini.conditions, project.gemini.spend = STEADY, Spend(dollars=10)
    budget = {"budget": Budget(ten_minutes=10)}
    chat, batch = project.run(
        project.chat(project.client([PRO], **budget), calls=60, every=20),
        project.job(project.client([PRO], QuotaGuard.batch, **budget), 80, callers=8, **LARGE),
    )
    assert not lost(chat + batch) and not project.gemini.refused
    assert slowest(chat) < 2 * ANSWER  # At worst it waits to see what one request costs.


@pytest.mark.parametrize("explicit", [True, False])
def test_the_spend_limit_is_learned_and_remembered_for_days(project, explicit):
    project.gemini.conditions, project.gemini.spend = STEADY, Spend(dollars=10, explicit=explicit)
    client = project.client([PRO], make=QuotaGuard.batch)
    assert not lost(project.run(project.job(client, calls=60, callers=4, **LARGE)))
    project.run(project.call(client, after=3 * 86_400))
    project.gemini.requests.clear()
    assert not lost(project.run(project.job(client, calls=60, callers=4, **LARGE)))
    assert len(project.gemini.refused) <= 8


def test_a_raised_spend_limit_is_found(project):
    project.gemini.conditions, project.gemini.spend = STEADY, Spend(dollars=10)
    client = project.client([PRO], make=QuotaGuard.batch)
    project.run(project.job(client, calls=50, callers=4, **LARGE))
    project.gemini.spend, began = Spend(dollars=50), project.now
    project.run(project.job(client, calls=140, callers=16, **LARGE))
    assert project.now - began < 600


@pytest.mark.parametrize(("make", "pressure"), [(QuotaGuard.batch, 0), (QuotaGuard, 1)])
def test_only_a_window_that_normal_calls_filled_raises_pressure(project, make, pressure):
    project.gemini.spend = Spend(dollars=1)
    client = project.client([PRO], make, max_wait=0, shrink=False)
    project.run(project.job(client, calls=6, callers=1, **LARGE))
    [status] = project.status()
    assert (status.pressure, status.spend_limit) == (pressure, None)


def test_reshaping_ends_two_minutes_after_a_refusal_that_our_spending_does_not_explain(project):
    project.gemini.script(Failure("spend_rate"))
    project.run(project.call(project.client([PRO])))
    assert project.status()[0].pressure == 1
    project.run(asyncio.sleep(120))
    assert project.status()[0].pressure == 0


def test_reshaping_lasts_while_our_own_spending_keeps_the_window_full(project):
    project.gemini.spend = Spend(dollars=10)
    project.run(project.job(project.client([PRO], max_wait=0), calls=45, callers=1, **LARGE))
    project.run(asyncio.sleep(590))
    assert project.status()[0].pressure == 1
    project.run(asyncio.sleep(20))
    assert project.status()[0].pressure == 0


@pytest.mark.parametrize("dollars", [10, 25])
def test_a_batch_beside_chat_finds_the_spend_limit_and_never_shuts_chat_out(project, dollars):
    project.gemini.conditions, project.gemini.spend = STEADY, Spend(dollars=dollars)
    chat, batch = project.run(
        project.chat(project.client([PRO]), calls=50, every=30),
        project.job(project.client([PRO], QuotaGuard.batch), 10 * dollars, callers=16, **LARGE),
    )
    assert not lost(chat + batch)
    assert sum(call.seconds > 20 for call in chat) <= 2  # Those that meet the first refusal.
    assert project.status()[0].spend_limit == pytest.approx(dollars, rel=0.1)


def test_calls_that_outrun_the_spend_limit_share_it_with_the_cheaper_model(project):
    project.gemini.conditions, project.gemini.spend = STEADY, Spend(dollars=10)
    calls = project.run(project.chat(project.client([PRO, FLASH]), calls=200, every=7.5, **LARGE))
    later = [call for call in calls if call.began > 720]
    assert not lost(later) and slowest(later) < 30
    assert 0.2 < share(later, PRO) < 0.5
    assert min(request.input_tokens for request in project.gemini.answered) >= 100_000


def test_bare_429s_after_cheap_traffic_are_no_spend_limit(app, gemini):
    gemini.script(*[Reply(thinking_tokens=60_000)] * 8)
    app([FLASH]).ask_all("12345678", 1)
    gemini.outage(PRO, seconds=100, kind="unknown_429")
    assert app([PRO]).ask(long_prompt())["shrunk"] is None


def test_a_model_without_a_price_warns_once_and_with_a_budget_is_an_error(
    app, framework, gemini, caplog
):
    name = f"tuned-{framework.__name__}"
    assert [report["cost"] for report in app([name]).ask_all("ab", 1)] == [None, None]
    assert caplog.text.count("has no price") == 1
    with pytest.raises(ValueError, match=r"prices=\{"):
        app([name], budget=Budget(day=1)).ask()
    report = app([name], budget=Budget(day=1), prices={name: Price(input=0, output=1)}).ask()
    assert report["cost"] == pytest.approx(gemini.answered[-1].output_tokens / 1e6)


def test_a_request_that_was_given_up_keeps_its_estimate(project):
    project.gemini.conditions = {"*": Conditions(hang=1)}
    project.run(project.call(project.client([PRO], deadline=10), **LARGE))
    [status] = project.status()
    assert status.pool_cost_today >= 0.224 * len(project.gemini.requests)


class TestTiers:
    def test_a_flex_refusal_moves_on_at_once_and_leaves_standard_open(self, app, gemini, clock):
        gemini.outage(f"{PRO}@flex")
        reports = app([f"{PRO}@flex", PRO]).ask_all(map(str, range(9)), 1)
        assert {(report["tier"], report["waited"]) for report in reports} == {("standard", 0)}
        assert len(gemini.refused) == 6

    def test_flex_has_twenty_minutes_and_costs_half(self, app, gemini):
        flex, standard = app([f"{PRO}@flex"]).ask(), app([PRO]).ask()
        assert gemini.requests[0].headers["x-server-timeout"] == "1200"
        assert (flex["tier"], flex["cost"]) == ("flex", pytest.approx(standard["cost"] / 2))

    def test_tiers_count_against_the_standard_limits(self, app, gemini):
        limits = {PRO: Limits(rpm=1)}
        app([f"{PRO}@priority"], limits=limits).ask()
        assert app([PRO], limits=limits).ask()["waited"] >= 60

    @pytest.mark.parametrize(("spent", "answers"), [(PRO, FLASH), (f"{PRO}@flex", PRO)])
    def test_only_the_standard_tier_can_show_that_its_day_is_spent(
        self, app, gemini, spent, answers
    ):
        gemini.quotas = {spent: Quota(rpd=1)}
        reports = app([f"{PRO}@flex", PRO, FLASH]).ask_all(["One", "Two", "Three"], 1)
        assert [report["model"] for report in reports] == [PRO, answers, answers]
        assert len(gemini.refused) == (2 if spent == PRO else 1)


def test_calls_wait_for_reservations_that_may_cost_less(project):
    project.gemini.conditions = STEADY
    client = project.client([PRO], budget=Budget(ten_minutes=1))
    assert not lost(project.run(project.job(client, calls=60, callers=60)))


def test_a_call_dearer_than_the_whole_budget_takes_a_cheaper_model_or_fails_at_once(project):
    options = {"make": QuotaGuard.batch, "budget": Budget(day=0.15)}
    assert (
        project.run(project.call(project.client([PRO, FLASH], **options), **LARGE)).model == FLASH
    )
    outcome = project.run(project.call(project.client([PRO], **options), **LARGE))
    assert (outcome.seconds, "more than your own budget" in str(outcome.error)) == (0, True)
