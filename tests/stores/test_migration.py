"""Ledgers of earlier releases. Each file holds a record exactly as its release wrote it."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from redis import Redis

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, Kind, QuotaError, QuotaGuard
from gemini_quota.testing import FakeGemini, VirtualClock
from tests.names import FLASH, PRO
from tests.stores.processes import as_another_process

WRITTEN = datetime.fromtimestamp(1_767_615_062, UTC)


def put(url, table, name, record):
    if url.startswith("redis"):
        Redis.from_url(url).set(f"{table.replace('_', '-')}:{name}", record)
        return
    (path := Path(url.removeprefix("sqlite:///"))).parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} (pool TEXT PRIMARY KEY, state, expires)")
        db.execute(f"INSERT INTO {table} VALUES (?, ?, 1e12)", [name, record])


@pytest.fixture
def old_store(url):
    """Puts files into the store, as the records of state and of counts of the pool "prod"."""

    def store(state=None, counts=None):
        for table, file in ("gemini_quota", state), ("gemini_quota_counts", counts):
            if file:
                put(
                    url,
                    table,
                    "prod",
                    (Path(__file__).parent / f"format-1-{file}.json").read_bytes(),
                )
        return url

    return store


def test_the_first_releases_closures_and_limits_carry_over(old_store):
    clock = VirtualClock(datetime.fromtimestamp(1_767_614_470, UTC))
    flash, pro = QuotaGuard(store=old_store("first-release"), clock=clock).status()
    assert (pro.state, pro.kind, pro.pressure) == ("closed", Kind.DAILY_QUOTA, 1)
    assert (flash.state, flash.rpm) == ("closed", 2)


def test_the_status_is_what_the_release_that_wrote_it_gave(old_store):
    flash, pro = QuotaGuard(
        store=old_store("state", "counts"), clock=VirtualClock(WRITTEN)
    ).status()
    assert (flash.state, flash.rpm, flash.requests_today, flash.cost_today) == (
        "paced",
        2,
        3,
        0.027126,
    )
    assert (pro.state, pro.requests_today, pro.cost_today) == ("closed", 52, 11.904464)
    assert (pro.pool_cost_ten_minutes, pro.spend_limit) == (1.858582, 10.07)
    assert pro.pool_cost_today == pro.pool_cost_month == 11.93159


@pytest.mark.parametrize("state", ["state", None], ids=["both records", "counts alone"])
def test_old_spending_counts_once_against_a_budget(old_store, state):
    url, clock = old_store(state, "counts"), VirtualClock(WRITTEN)

    def guard(dollars):
        options = {"pool": "prod", "clock": clock, "budget": Budget(month=dollars)}
        return QuotaGuard(store=as_another_process(url), **options)

    with FakeGemini(clock=clock) as gemini:
        with pytest.raises(QuotaError, match="budget"):
            bare_guard.build([PRO, FLASH], guard(11), gemini).call("Hello")
        bare_guard.build([FLASH], guard(20), gemini).call("Hello")
    assert guard(20).status()[0].pool_cost_month == pytest.approx(11.93159 + gemini.bill)
    if url.startswith("redis"):
        assert Redis.from_url(url).hget("gemini-quota:prod", "format") == b"3"


def test_format_2_opens_whole_with_its_tenants(url):
    records = json.loads((Path(__file__).parent / "format-2.json").read_text())
    for name, record in records.items():
        put(url, "gemini_quota", name, record.encode())
    clock = VirtualClock(datetime.fromtimestamp(1_767_729_633.1, UTC))
    budgets = {"budget": Budget(day=5, month=50), "tenant_budget": Budget(day=0.03)}
    guard = QuotaGuard(store=url, pool="prod", clock=clock, **budgets)

    def spent(tenant):
        status = guard.status(tenant=tenant)[0]
        return status.tenant_cost_today, status.tenant_cost_month

    flash, pro = guard.status()
    assert (flash.state, flash.rpm, pro.state, pro.rpd) == ("paced", 1_000, "closed", 10_000)
    assert (pro.pool_cost_today, pro.pool_cost_month) == (0.07878, 0.112712)
    assert (spent("acme"), spent("globex")) == ((0.033932, 0.067864), (0.033932, 0.033932))

    clock.advance(10)  # The request that initech had in flight now counts as spent.
    with FakeGemini(clock=clock) as gemini:
        client = bare_guard.build([FLASH], guard, gemini)
        with guard.options(tenant="acme"), pytest.raises(QuotaError, match="budget"):
            client.call("Hello")
        with guard.options(tenant="initech"):
            client.call("Hello")
    since = 0.00983625 + gemini.bill
    assert spent("initech")[0] == pytest.approx(0.010916 + since, abs=1e-6)
    assert guard.status()[0].pool_cost_month == pytest.approx(0.112712 + since, abs=1e-6)
