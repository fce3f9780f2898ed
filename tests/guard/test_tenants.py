"""Fair shares between tenants, and their budgets."""

import asyncio

import pytest

from gemini_quota import Budget, Kind, Limits, QuotaGuard
from gemini_quota._stores.codec import encode
from gemini_quota.testing import Conditions, Quota, Spend
from tests.guard.test_budgets import assert_holds
from tests.names import FLASH, PRO
from tests.traffic import lost, slowest

ANSWER = 6.4


@pytest.fixture
def project(project):
    project.gemini.conditions = {"*": Conditions(spread=0)}
    return project


async def quiet_tenants(project, client, calls, every, after=0):
    arrivals = enumerate(after + every * number for number in range(calls))
    asked = (project.call(client, after=at, tenant=f"quiet {n % 7}") for n, at in arrivals)
    return await asyncio.gather(*asked)


def answered_between(calls, start, end):
    return sum(
        call.model is not None and start <= call.began + call.seconds < end for call in calls
    )


@pytest.mark.parametrize("sliding", [False, True])
@pytest.mark.parametrize(("quota", "tokens"), [({"rpm": 40}, 300), ({"tpm": 100_000}, 5_000)])
def test_a_flood_delays_no_quiet_tenant_and_gets_the_rest(project, quota, tokens, sliding):
    project.gemini.quotas = {FLASH: Quota(**quota, sliding=sliding)}
    client = project.client()
    quiet, busy = project.run(
        quiet_tenants(project, client, calls=60, every=5),
        project.chat(client, calls=300, every=1, tokens=tokens, tenant="busy"),
    )
    assert not lost(quiet)
    # Until the first refusal nobody knows of a limit.
    assert slowest([call for call in quiet if call.began > 70]) < ANSWER + 5
    rest = 28 if "rpm" in quota else 96_400 / tokens
    assert answered_between(busy, 120, 300) >= 0.9 * 3 * rest


def test_a_declared_limit_is_shared_from_the_first_minute(project):
    client = project.client(limits={FLASH: Limits(rpm=40)})
    quiet, _ = project.run(
        quiet_tenants(project, client, calls=30, every=5),
        project.chat(client, calls=100, every=0, after=12, tenant="busy"),
    )
    assert slowest(quiet) < ANSWER + 5


def test_a_tenant_alone_uses_everything_at_once(project):
    client = project.client(limits={FLASH: Limits(rpm=40)})
    assert slowest(project.run(project.job(client, 40, callers=40, tenant="acme"))) < ANSWER + 0.1


def test_an_idle_tenant_saves_up_no_credit_and_callers_buy_no_share(project):
    client = project.client(limits={FLASH: Limits(rpm=30)}, max_wait=3_600)

    async def late():
        await asyncio.sleep(180)
        return await project.job(client, calls=60, callers=50, tenant="late")

    early, late = project.run(project.job(client, calls=170, callers=8, tenant="early"), late())
    shares = [answered_between(calls, 250, 370) for calls in (early, late)]
    assert shares == pytest.approx([29, 29], abs=3)


def test_tokens_are_shared_and_not_requests(project):
    client = project.client(limits={FLASH: Limits(tpm=30_000)}, max_wait=3_600)
    small, large = project.run(
        project.job(client, calls=100, callers=10, tokens=1_000, tenant="small"),
        project.job(client, calls=25, callers=10, tokens=4_000, tenant="large"),
    )
    shares = answered_between(small, 70, 310), 4 * answered_between(large, 70, 310)
    assert shares == pytest.approx((58, 58), abs=8)


def test_seats_are_shared_when_concurrency_binds(project):
    project.gemini.conditions = {"*": Conditions(spread=0, concurrency=10)}
    client = project.client(max_wait=3_600)
    _, quiet = project.run(
        project.job(client, calls=300, callers=150, tenant="busy"),
        quiet_tenants(project, client, calls=20, every=5, after=40),
    )
    assert slowest(quiet) < 3 * ANSWER


def test_dollars_are_shared_when_the_spend_limit_binds(project):
    project.gemini.spend = Spend(dollars=10)
    client = project.client([PRO], max_wait=3_600, shrink=False)
    _, quiet = project.run(
        project.job(client, calls=130, callers=10, tokens=100_000, tenant="busy"),
        quiet_tenants(project, client, calls=30, every=40),
    )
    assert slowest([call for call in quiet if call.began > 660]) < 30


def test_priority_comes_before_fairness(project):
    limits = {"limits": {FLASH: Limits(rpm=20)}}
    normal, _ = project.run(
        project.job(project.client(**limits), calls=60, callers=20, tenant="busy"),
        project.job(project.client(make=QuotaGuard.batch, **limits), 20, 20, tenant="quiet"),
    )
    assert max(call.began + call.seconds for call in normal) < 190


def test_the_record_does_not_grow_with_the_tenants(project):
    project.gemini.conditions, client, sizes = {}, project.client(), []
    for group in "ab":
        project.run(*(project.call(client, tenant=f"{group}{n}") for n in range(200)))
        sizes += [len(encode(state)) for state in project.store.snapshot().values()]
    assert sizes[1] < 1.05 * sizes[0] < 4_000


class TestBudgets:
    def test_it_stops_one_tenant_and_nobody_else(self, project):
        events = []
        client = project.client([PRO], tenant_budget=Budget(day=1), on_event=events.append)
        looping = project.run(project.job(client, calls=150, callers=50, tenant="acme"))
        assert_holds(project.gemini, 1)
        error = lost(looping)[0].error
        assert (error.diagnosis.kind, f"{error.retry_at:%d %H:%M}") == (Kind.BUDGET, "06 08:00")
        assert "tenant's budget" in str(error)
        assert (events[-1].quota_id, len(events[-1].tenant)) == ("tenant-budget-day", 16)
        for other in "other", None:
            assert project.run(project.call(client, tenant=other)).model == PRO

    def test_a_tenant_that_waits_for_its_budget_keeps_nobody_waiting(self, project):
        budgets = {"acme": Budget(day=0.03)}.get
        client = project.client([PRO], QuotaGuard.batch, tenant_budget=budgets)
        waiting, others = project.run(
            project.job(client, calls=6, callers=6, tenant="acme"),
            project.chat(client, calls=5, every=10, after=60, tenant="other"),
        )
        assert not lost(waiting + others)
        assert slowest(others) < ANSWER + 1 and slowest(waiting) > 3_600

    def test_a_spent_tenant_hears_at_once_although_others_wait(self, project):
        client = project.client(limits={FLASH: Limits(rpm=1)}, tenant_budget=Budget(day=0.003))
        project.run(project.call(client, tenant="acme"))
        _, spent = project.run(
            project.call(client, tenant="other"), project.call(client, after=1, tenant="acme")
        )
        assert (spent.seconds, spent.error.diagnosis.kind) == (0, Kind.BUDGET)

    def test_the_status_has_the_tenants_spending(self, project):
        for tenant, calls in ("acme", 3), ("other", 1):
            project.run(project.job(project.client(), calls, callers=1, tenant=tenant))
        [status] = project.status("acme", tenant_budget=Budget(month=1))
        assert status.requests_today == 3
        assert (
            status.cost_today
            == status.tenant_cost_month
            == pytest.approx(0.75 * project.gemini.bill, abs=1e-6)
        )
        assert [(b.scope, b.spent) for b in status.budgets] == [("tenant", status.cost_today)]
