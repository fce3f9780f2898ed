"""A host's clock that is wrong for a while changes no budget."""

from contextlib import suppress
from datetime import UTC, datetime

import pytest

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, MemoryStore, QuotaError, QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualClock
from tests.names import PRO

HOUR, YEAR = 3_600, 365 * 86_400
EVENING = datetime(2026, 1, 31, 4, tzinfo=UTC)  # It is 20:00 on the 30th in California.


class WrongClock(VirtualClock):
    error = 0

    def now(self):
        return super().now() + self.error


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_server").url
    return MemoryStore() if request.param == "memory" else f"sqlite:///{tmp_path}/quota.db"


@pytest.fixture(params=["budget", "tenant_budget"])
def spend(request, store):
    clock, gemini = WrongClock(EVENING), FakeGemini()

    def spend(error, budget, calls=100):
        """Returns the dollars that were billed while the clock was off by so many seconds."""
        guard = QuotaGuard(store=store, clock=clock, max_wait=30, **{request.param: budget})
        clock.error, before = error, gemini.bill
        with guard.options(tenant="acme"), suppress(QuotaError):
            for _ in range(calls):
                bare_guard.build([PRO], guard, gemini).call("Hello")
        return gemini.bill - before

    return spend


@pytest.mark.parametrize("error", [8 * HOUR, 40 * HOUR, 3 * YEAR, -30 * HOUR, -3 * YEAR])
@pytest.mark.parametrize("budget", [Budget(day=0.3), Budget(month=0.3), Budget(ten_minutes=0.3)])
def test_one_call_under_a_wrong_clock_erases_no_spending(spend, budget, error):
    assert spend(0, budget) == pytest.approx(0.3, rel=0.1)
    spend(error, budget, calls=1)
    assert spend(0, budget) == 0


@pytest.mark.parametrize("budget", [Budget(day=0.3), Budget(month=0.3), Budget(ten_minutes=0.3)])
def test_a_budget_that_was_spent_years_ahead_is_free_once_the_clock_is_right(spend, budget):
    assert spend(3 * YEAR, budget) > 0.2
    assert spend(0, budget) > 0.2


def test_the_status_shows_the_spending_after_a_call_years_ahead(spend, store):
    dollars = spend(0, Budget(day=9), calls=3)
    spend(3 * YEAR, Budget(day=9), calls=1)
    guard = QuotaGuard(store=store, clock=WrongClock(EVENING))
    spend(0, Budget(day=0))
    assert guard.status()[0].pool_cost_today >= dollars - 1e-5
