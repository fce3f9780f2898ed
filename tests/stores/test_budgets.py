"""Budgets and fair shares among processes, through restarts, kills and outages."""

import asyncio
import random

import pytest

from gemini_quota import Budget, Kind, Limits
from gemini_quota._ledger.account import HEARTBEAT, MEMBERSHIP
from gemini_quota._stores.codec import encode
from gemini_quota.testing import Conditions
from tests.guard.test_budgets import assert_holds
from tests.names import FLASH, PRO
from tests.traffic import cancelled, lost, slowest


@pytest.mark.parametrize("seed", range(4))
def test_the_bill_ends_near_the_cap_through_kills_restarts_and_outages(fleet, seed):
    dice, project, budget = random.Random(seed), fleet.project, Budget(day=6)
    lengths = {"thinking_tokens": dice.choice([4_000, 12_000]), "spread": 0.2}
    project.gemini.conditions = {"*": Conditions(tokens_per_second=1_500, **lengths)}
    workers = [fleet.worker(budget=budget) for _ in range(3)]
    fleet.run(*(project.call(client) for client, _ in workers))

    async def round_of_work(mishap):
        jobs = [asyncio.ensure_future(project.job(c, dice.choice([2, 6]), 6)) for c, _ in workers]
        await asyncio.sleep(dice.uniform(0.5, 6))
        if mishap == "kill":
            fleet.kill(workers[victim := dice.randrange(3)][1])
            jobs[victim].cancel()
            workers[victim] = fleet.worker(budget=budget)
        elif mishap:
            fleet.down = mishap != "emptied"
            await asyncio.sleep(dice.uniform(3, 20) * fleet.down)
            fleet.down = False
            if "emptied" in mishap:
                fleet.empty()
        await asyncio.gather(*jobs, asyncio.sleep(15), return_exceptions=True)

    for _ in range(6):
        fleet.run(round_of_work(dice.choice([None, "kill", "down", "emptied", "down and emptied"])))
    fleet.run(*(project.job(client, calls=40, callers=6) for client, _ in workers))
    assert_holds(project.gemini, 6)


def test_in_an_outage_each_worker_spends_its_share_and_writes_it_back(fleet):
    project, clients = fleet.project, [fleet.worker(budget=Budget(day=4))[0] for _ in range(4)]
    fleet.run(*(project.call(client) for client in clients), asyncio.sleep(40))
    before, fleet.down = project.gemini.bill, True
    [calls] = fleet.run(project.job(clients[0], calls=30, callers=2))
    assert project.gemini.bill - before == pytest.approx((4 - before) / 4, rel=0.1)
    assert "store cannot be reached" in str(lost(calls)[-1].error)
    fleet.run(*(project.job(client, calls=30, callers=2) for client in clients[1:]))
    fleet.down = False
    fleet.run(asyncio.sleep(10))
    assert fleet.spent() == pytest.approx(project.gemini.bill, abs=1e-5)
    assert_holds(project.gemini, 4)


def test_workers_in_an_outage_do_not_each_take_the_tolerance(fleet):
    project, clients = fleet.project, [fleet.worker(budget=Budget(day=20))[0] for _ in range(4)]
    project.gemini.conditions = {
        "*": Conditions(spread=0, thinking_tokens=60_000, tokens_per_second=1e5)
    }
    fleet.run(*(project.job(client, calls=4, callers=1) for client in clients), asyncio.sleep(10))
    fleet.down = True
    fleet.run(*(project.job(client, calls=10, callers=10) for client in clients))
    assert project.gemini.bill <= 22


def test_workers_that_have_only_just_joined_get_no_share(fleet):
    project, clients = fleet.project, [fleet.worker(budget=Budget(day=2))[0] for _ in range(4)]
    project.gemini.conditions = {}
    fleet.run(*(project.call(client, after=0.3 * n) for n, client in enumerate(clients)))
    fleet.down = True
    fleet.run(*(project.job(client, calls=80, callers=80) for client in clients))
    assert_holds(project.gemini, 2)


def test_an_idle_worker_restores_its_tenants_too(fleet):
    project, (one, other) = (
        fleet.project,
        (fleet.worker(tenant_budget=Budget(day=0.5))[0] for _ in "ab"),
    )
    fleet.run(project.job(one, calls=12, callers=1, tenant="acme"))
    fleet.empty()
    fleet.run(asyncio.sleep(3))
    fleet.run(project.job(other, calls=12, callers=1, tenant="acme"))
    assert_holds(project.gemini, 0.5)


@pytest.mark.parametrize("tenant", ["acme", "never seen"])
def test_in_an_outage_a_tenant_has_a_share_of_what_the_worker_last_saw_left(fleet, tenant):
    project, clients = fleet.project, [fleet.worker(tenant_budget=Budget(day=3))[0] for _ in "abc"]
    fleet.run(*(project.job(client, calls=4, callers=1, tenant="acme") for client in clients))
    fleet.run(project.call(clients[0], tenant="acme"), asyncio.sleep(60))
    before, fleet.down = project.gemini.bill, True
    [calls] = fleet.run(project.job(clients[0], calls=30, callers=1, tenant=tenant))
    left = 3 - before * (tenant == "acme")
    assert project.gemini.bill - before == pytest.approx(left / 3, abs=0.06)
    assert "store cannot be reached" in str(lost(calls)[-1].error)
    fleet.down = False
    fleet.run(asyncio.sleep(10))
    assert fleet.spent(tenant) == pytest.approx(project.gemini.bill - before + 3 - left, abs=1e-5)


def test_a_short_outage_fails_no_call_of_any_tenant(fleet):
    project, options = fleet.project, {"budget": Budget(day=500), "tenant_budget": Budget(day=5)}
    clients = [fleet.worker(**options)[0] for _ in range(8)]

    async def failover():
        await asyncio.sleep(50)
        fleet.down = True
        await asyncio.sleep(30)
        fleet.down = False

    calls = (project.call(clients[n % 8], after=n, tenant=str(n % 21)) for n in range(100))
    *calls, _ = fleet.run(*calls, failover())
    assert not lost(calls) and slowest(calls) < 29 + 5  # The answer itself takes 29 seconds.
    assert fleet.spent() == pytest.approx(project.gemini.bill, abs=1e-5)


def test_a_tenants_record_that_was_evicted_alone_is_restored(fleet):
    project, (one, other) = (
        fleet.project,
        (fleet.worker(tenant_budget=Budget(day=1))[0] for _ in "ab"),
    )
    fleet.run(project.job(one, calls=25, callers=5, tenant="acme"))
    fleet.empty("@tenant *")
    fleet.run(asyncio.sleep(2 * HEARTBEAT))
    fleet.run(project.job(other, calls=25, callers=5, tenant="acme"))
    assert_holds(project.gemini, 1)


def test_an_outage_rewrites_only_the_tenants_that_were_served_in_it(fleet, monkeypatch):
    project, (client, store) = fleet.project, fleet.worker(tenant_budget=Budget(day=1))
    fleet.run(*(project.call(client, tenant=str(n)) for n in range(100)), asyncio.sleep(40))
    updated, update = set(), store.update
    monkeypatch.setattr(store, "update", lambda n, *rest: updated.add(n) or update(n, *rest))
    fleet.down = True
    fleet.run(project.call(client, tenant="7"))
    fleet.down = False
    fleet.run(asyncio.sleep(10))
    assert sum(name.startswith("@tenant") for name in updated) == 1


def test_workers_leave_nothing_in_the_record_however_they_end(fleet):
    project, sizes = fleet.project, []
    project.gemini.conditions = {}
    for _ in range(3):
        workers = [fleet.worker(budget=Budget(day=50)) for _ in range(40)]
        fleet.run(*(project.call(client, after=n / 4) for n, (client, _) in enumerate(workers)))
        for _, store in workers:
            fleet.kill(store)
        fleet.run(project.call(fleet.worker(budget=Budget(day=50))[0], after=MEMBERSHIP + 5))
        sizes += [len(encode(state)) for state in fleet.pools()]
    assert max(sizes) < 1_500
    assert fleet.spent() == pytest.approx(project.gemini.bill, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_crowd_of_workers_shares_a_limit_evenly_and_uses_it(fleet, seed):
    project, dice = fleet.project, random.Random(seed)
    project.gemini.conditions = {}
    options = {"limits": {FLASH: Limits(rpm=60)}, "max_wait": 30}
    clients = [fleet.worker([FLASH], **options)[0] for _ in range(20)]
    tenants = {"everywhere": (216, clients), "on a few": (144, clients[:4])}
    turns = [(tenant, dice.choice(own)) for tenant, (n, own) in tenants.items() for _ in range(n)]
    calls = fleet.run(*(project.call(c, after=dice.uniform(0, 180), tenant=t) for t, c in turns))
    late = [
        t
        for (t, _), c in zip(turns, calls, strict=True)
        if c.model and 60 <= c.began + c.seconds < 180
    ]
    assert 0.9 * 120 <= len(late) <= 120
    assert late.count("on a few") == pytest.approx(len(late) / 2, rel=0.15)


def test_many_short_outages_do_not_make_the_record_grow(fleet):
    client, _ = fleet.worker(budget=Budget(day=50))
    for _ in range(8):
        for fleet.down in False, True:
            fleet.run(fleet.project.call(client))
    fleet.down = False
    fleet.run(asyncio.sleep(10))
    [state] = fleet.pools()
    assert len(state.account.books) == 1
    assert fleet.spent() == pytest.approx(fleet.project.gemini.bill, abs=1e-5)


def test_a_worker_that_never_saw_the_ledger_sends_only_calls_without_a_budget(fleet):
    fleet.down, project = True, fleet.project
    for option in "budget", "tenant_budget":
        [call] = fleet.run(project.call(fleet.worker(**{option: Budget(day=4)})[0]))
        assert (call.error.diagnosis.kind, project.gemini.requests) == (Kind.BUDGET, [])
        assert call.seconds < 15
    assert fleet.run(project.call(fleet.worker()[0]))[0].model == PRO


@pytest.mark.parametrize("seed", range(8))
def test_the_ledger_is_the_bill_but_for_one_answer_to_each_request_that_was_given_up(fleet, seed):
    dice, project, gemini = random.Random(seed), fleet.project, fleet.project.gemini
    cap, deadline, answered = dice.choice([1, 30]), dice.choice([None, 60]), []

    async def call(client, store, **how):
        if (await project.call(client, **how)).model and store not in fleet.dead:
            answered.append(True)

    async def burst(mishap):
        client, store = fleet.worker(budget=Budget(day=cap), deadline=deadline)  # As by a fork.
        how = {"streamed": dice.random() < 0.3, "tenant": dice.choice([None, "acme"])}
        work = asyncio.gather(*(call(client, store, **how) for _ in range(dice.choice([1, 5, 20]))))
        await asyncio.wait([work], timeout={None: None, "hang": 90}.get(mishap, dice.uniform(1, 6)))
        if mishap == "kill":
            fleet.kill(store)
        await cancelled(work, after=0)
        await asyncio.sleep(4 * HEARTBEAT)

    for mishap in dice.choices([None, "hang", "cancel", "kill"], k=8):
        lengths = {"thinking_tokens": dice.choice([100, 600, 2_000]), "spread": 0.3}
        gemini.conditions = {"*": Conditions(hang=0.5 * (mishap == "hang"), **lengths)}
        error, sent = fleet.spent() - gemini.bill, len(gemini.requests) - len(answered)
        fleet.run(burst(mishap))
        given_up = len(gemini.requests) - len(answered) - sent
        one_answer = max(0.025, *(request.cost for request in gemini.requests))
        assert abs(fleet.spent() - gemini.bill - error) <= given_up * one_answer + 1e-5
        assert fleet.spent() <= cap + max(0.1 * cap, one_answer)


def test_an_idle_worker_restores_a_store_that_was_emptied(fleet):
    fleet.run(fleet.project.job(fleet.worker(budget=Budget(day=4))[0], calls=5, callers=5))
    fleet.empty()
    fleet.run(fleet.project.call(fleet.worker(budget=Budget(day=4))[0]))
    assert fleet.spent() == pytest.approx(fleet.project.gemini.bill, abs=1e-5)


def test_background_work_still_leaves_a_fifth_after_the_store_was_emptied(fleet):
    normal = fleet.worker(budget=Budget(day=1))[0]
    fleet.run(fleet.project.job(normal, calls=5, callers=5))
    fleet.empty()
    fleet.run(asyncio.sleep(15))
    fleet.run(fleet.project.job(fleet.worker(priority="background")[0], calls=200, callers=2))
    assert 0.6 < fleet.project.gemini.bill < 0.9


def test_nobody_waits_long_for_the_requests_of_a_killed_worker(fleet):
    project, budget = fleet.project, Budget(day=1)
    killed, store = fleet.worker(budget=budget)

    async def after_the_kill():
        job = asyncio.ensure_future(project.job(killed, calls=20, callers=20))
        await asyncio.sleep(1)
        fleet.kill(store)
        job.cancel()
        return await project.call(fleet.worker(budget=budget)[0])

    [call] = fleet.run(after_the_kill())
    assert call.model == PRO and 4 < call.seconds - 29 < 8  # The answer itself takes 29 seconds.


def test_a_worker_without_a_budget_reports_before_it_idles(fleet):
    fleet.run(fleet.project.job(fleet.worker()[0], calls=10, callers=10))
    assert fleet.spent() == pytest.approx(fleet.project.gemini.bill, abs=1e-5)


def test_a_tenants_budget_holds_across_workers(fleet):
    clients = [fleet.worker(tenant_budget=Budget(day=1))[0] for _ in range(3)]
    fleet.run(*(fleet.project.job(client, 15, callers=5, tenant="acme") for client in clients))
    assert_holds(fleet.project.gemini, 1)


def test_a_tenant_gains_nothing_by_using_more_workers(fleet):
    project, options = fleet.project, {"limits": {FLASH: Limits(rpm=30)}, "max_wait": 3_600}
    project.gemini.conditions = {"*": Conditions(spread=0)}
    one, two, three = (fleet.worker([FLASH], **options)[0] for _ in range(3))
    *_, single, quiet = fleet.run(
        *(
            project.job(client, calls=25, callers=10, tenant="spread")
            for client in (one, two, three)
        ),
        project.job(one, calls=60, callers=10, tenant="single"),
        project.chat(two, calls=12, every=15, after=65, tenant="quiet"),
    )
    served = sum(130 <= call.began + call.seconds < 250 for call in single)
    assert served == pytest.approx((58 - 8) / 2, abs=4)
    assert slowest(quiet) < 6.4 + 5
