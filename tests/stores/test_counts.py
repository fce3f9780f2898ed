"""Counts, money and leases among processes."""

import multiprocessing

import pytest

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, Limits, QuotaError, QuotaGuard
from gemini_quota._guard import policy_of
from gemini_quota._pool import heartbeat, leases
from gemini_quota.testing import Conditions, FakeGemini, Quota
from tests.names import FLASH, PRO
from tests.stores.processes import as_another_process
from tests.traffic import lost, project, slowest


def calls_that_pass(gemini, calls, url, clock, **options):
    """In a process of their own."""
    client = bare_guard.build(
        [PRO], QuotaGuard(store=as_another_process(url), clock=clock, **options), gemini
    )
    for made in range(calls):
        try:
            client.call("Hello")
        except QuotaError:
            return made
    return calls


def test_a_days_requests_are_counted_across_short_processes_and_idle_hours(url, gemini, clock):
    passed = []
    for _ in range(4):
        passed.append(calls_that_pass(gemini, 3, url, clock, limits={PRO: Limits(rpd=7)}))
        clock.advance(6 * 3_600)
    assert passed == [3, 3, 1, 0]
    assert calls_that_pass(gemini, 3, url, clock, limits={PRO: Limits(rpd=7)}) == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_days_budget_holds_across_processes(url, clock):
    def work():
        with FakeGemini(clock=clock) as gemini:
            gemini.api_key = "one project"
            calls_that_pass(gemini, 50, url, clock, budget=Budget(day=1))
            bills.put(gemini.bill)

    context = multiprocessing.get_context("fork")
    bills = context.Queue()
    workers = [context.Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    spent = sum(bills.get(timeout=120) for _ in workers)
    for worker in workers:
        worker.join()
    assert 0.95 < spent < 1 + 3 * 0.005


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)  # Redis keeps real time.
def test_a_batch_leaves_room_for_chat_in_another_process(url):
    with project() as app:
        app.gemini.conditions = {"*": Conditions(spread=0)}
        app.gemini.quotas = {FLASH: Quota(rpm=40, sliding=True)}
        batch, chat = app.run(
            app.job(app.client(make=QuotaGuard.batch, store=as_another_process(url)), 100, 50),
            app.chat(app.client(store=as_another_process(url)), calls=16, every=6, after=70),
        )
    assert not lost(batch + chat)
    assert slowest(chat) < 6.4 + 4


class TestLeases:
    @pytest.fixture(autouse=True)
    def always_busy(self, monkeypatch):
        monkeypatch.setattr(leases, "_BUSY", -1)
        monkeypatch.setattr(leases, "in_background", lambda _, renew, ask: renew(ask))

    def test_a_busy_process_seldom_goes_to_the_store(self, redis_server, gemini, clock):
        limits = {PRO: Limits(rpm=30_000)}
        assert calls_that_pass(gemini, 300, redis_server.url, clock, limits=limits) == 300
        assert redis_server.client.info("commandstats")["cmdstat_evalsha"]["calls"] < 40

    def test_leases_exceed_no_limit_and_what_is_unused_goes_back(self, url, gemini, clock):
        limits = {PRO: Limits(rpm=500)}
        guards = [
            QuotaGuard(
                store=as_another_process(url), clock=clock, limits=limits, max_wait=0, pool="p"
            )
            for _ in "ab"
        ]
        clients = [bare_guard.build([PRO], guard, gemini) for guard in guards]
        with pytest.raises(QuotaError):
            for turn in range(501):
                clients[turn % 2].call("Hello")
        # Each process may hold a lease of 1%, and another that it has yet to give back.
        assert 480 <= len(gemini.requests) <= 500
        for guard in guards:
            policy_of(guard).pool("p").model(PRO).leases.close()
        assert guards[0].status()[0].requests_today == len(gemini.requests)

    def test_under_a_budget_the_last_answer_leaves_nothing_to_lose(self, url, gemini, clock):
        assert calls_that_pass(gemini, 20, url, clock, budget=Budget(day=5_000)) == 20
        heartbeat.records.clear()  # The process is terminated.
        clock.advance(60)
        [status] = QuotaGuard(store=as_another_process(url), clock=clock).status()
        assert status.pool_cost_today == pytest.approx(gemini.bill, abs=1e-5)

    def test_an_idle_process_gives_its_lease_back(self, url, gemini, clock):
        guard = QuotaGuard(store=url, clock=clock, limits={PRO: Limits(rpm=5_000)}, pool="p")
        client = bare_guard.build([PRO], guard, gemini)
        for _ in range(20):
            client.call("Hello")
        assert guard.status()[0].requests_today > 20
        clock.advance(2)
        heartbeat.refresh()
        assert guard.status()[0].requests_today == 20
