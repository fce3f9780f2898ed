"""Whose money a request spends, and how a running service changes its caps."""

import multiprocessing
import os
import pickle
from contextlib import suppress

import pytest
from google import genai
from google.oauth2.credentials import Credentials

from gemini_quota import Budget, Kind, MemoryStore, QuotaError, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Quota
from tests.frameworks import LangChain
from tests.guard.test_budgets import assert_holds
from tests.names import FLASH, PRO
from tests.traffic import lost

DAY = 86_400


def vertex(location, project="shop"):
    return {
        "vertexai": True,
        "project": project,
        "location": location,
        "credentials": Credentials("t"),
    }


def asker(guard, **client):
    models = quota_aware(genai.Client(**client), guard=guard).models
    return lambda: models.generate_content(model=PRO, contents="Hello")


def spend(ask):
    with pytest.raises(QuotaError) as caught:
        for _ in range(100):
            ask()
    assert caught.value.diagnosis.kind is Kind.BUDGET
    return caught.value


@pytest.fixture(params=["budget", "tenant_budget"])
def capped(request, clock, tmp_path):
    """Builds guards with $0.30 for the month on one named store, each like a new deployment."""
    shared = {"store": f"sqlite:///{tmp_path}/quota.db", "clock": clock}
    return lambda **options: QuotaGuard(**shared | {request.param: Budget(month=0.3)} | options)


def test_one_vertex_project_has_one_budget_in_all_its_regions(gemini, capped):
    for location in "global", "us-central1", "europe-west4":
        spend(asker(capped(), **vertex(location)))
    assert_holds(gemini, 0.3)


def test_a_budget_covers_the_fallbacks_of_other_projects(gemini, capped):
    gemini.quotas = {PRO: Quota(rpd=2)}
    models = [PRO, LangChain.stock(FLASH, api_key="another-project")]
    spend(LangChain(guard := capped(), models).ask)
    assert_holds(gemini, 0.3)
    statuses = guard.status(tenant="")
    assert sum(each.pool_cost_month for each in statuses) == pytest.approx(gemini.bill, abs=1e-5)
    assert [each.budgets[0].spent for each in statuses] == [
        pytest.approx(gemini.bill, abs=1e-5)
    ] * 2


def test_a_budget_covers_every_wrapper_of_its_guard(gemini, capped):
    guard = capped()
    for key in "one", "two", "three":
        spend(asker(guard, api_key=key))
    assert_holds(gemini, 0.3)


def test_a_new_key_in_the_environment_starts_no_budget_again(gemini, capped, monkeypatch, clock):
    for key in "old", "new", "newer":
        monkeypatch.setenv("GOOGLE_API_KEY", key)
        spend(asker(capped()))
    assert_holds(gemini, 0.3)
    clock.advance(31 * DAY)
    spend(asker(capped()))
    assert_holds(gemini, 0.6)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (({}, {"api_key": "ours"}), ({}, {"api_key": "theirs"})),
        (({}, vertex("global", "ours")), ({}, vertex("global", "theirs"))),
        (({"pool": "ours"}, {}), ({"pool": "theirs"}, {})),
    ],
)
def test_applications_with_their_own_pool_or_key_have_their_own_money(gemini, capped, ours, theirs):
    for options, client in ours, theirs:
        spend(asker(capped(**options), **client))
    assert_holds(gemini, 0.6)


def test_a_pickled_guard_spends_the_same_money_with_another_key(gemini, tmp_path):
    guard = QuotaGuard(budget=Budget(day=0.1), store=f"sqlite:///{tmp_path}/quota.db")
    spend(asker(guard, api_key="given-in-code"))
    assert spend(asker(pickle.loads(pickle.dumps(guard)))).attempts == 0


def test_ten_minutes_stay_with_each_project(gemini, clock):
    guard = QuotaGuard(budget=Budget(ten_minutes=0.1), max_wait=0, clock=clock)
    for key in "one", "two":
        spend(asker(guard, api_key=key))
    assert 0.15 < gemini.bill <= 0.25


def test_background_work_without_a_budget_leaves_a_fifth_to_normal_calls(project):
    chat, events = project.client([PRO], budget=Budget(day=2)), []
    bulk = project.client([PRO], QuotaGuard.batch, on_event=events.append)
    project.run(project.call(chat))
    batch, calls = project.run(
        project.job(bulk, calls=100, callers=30), project.chat(chat, 10, every=1, after=3_600)
    )
    assert not lost(batch + calls)
    assert "last fifth" in [event for event in events if event.type == "wait"][-1].detail
    began = project.gemini.requests[0].time
    first_hour = sum(each.cost for each in project.gemini.requests if each.time < began + 3_000)
    assert 0.9 * 1.6 <= first_hour <= 1.6 + 0.03


@pytest.mark.parametrize(("after", "own"), [(DAY + 1, None), (0, Budget(day=9))])
def test_an_old_budget_or_one_of_its_own_does_not_hold_background_work(project, after, own):
    project.run(project.call(project.client([PRO], budget=Budget(month=1))))
    bulk = project.client([PRO], QuotaGuard.batch, budget=own, wait_for_reset=False)
    assert not lost(project.run(project.chat(bulk, calls=60, every=1, after=after)))


def test_a_budget_function_changes_the_cap_while_the_service_runs(gemini, clock):
    settings = {"budget": Budget(day=0.1)}
    guard = QuotaGuard(budget=lambda: settings["budget"], clock=clock)
    spend(ask := asker(guard))
    settings["budget"] = Budget(day=0.3)
    spend(ask)
    assert_holds(gemini, 0.3)
    assert guard.status()[0].budgets[0].limit == 0.3
    settings["budget"] = None
    assert ask().text
    settings["budget"] = 5
    with pytest.raises(TypeError, match="returns a Budget or None; got a int"):
        ask()


@pytest.mark.parametrize("budget", [None, Budget(day=50)])
def test_a_budget_that_has_been_replaced_binds_nobody_and_is_not_shown(gemini, clock, budget):
    settings, store = {"budget": Budget(day=0)}, MemoryStore()
    chat = asker(QuotaGuard(budget=lambda: settings["budget"], store=store, clock=clock))
    bulk = asker(bulk_guard := QuotaGuard.batch(store=store, clock=clock))
    spend(chat)
    spend(bulk)
    settings["budget"] = budget
    clock.advance(61)
    assert chat().text
    assert bulk().text
    assert [each.limit for each in bulk_guard.status()[0].budgets] == [50] * bool(budget)


def test_a_spent_budget_is_not_blamed_on_the_deadline(gemini, clock):
    error = spend(asker(QuotaGuard(budget=Budget(day=0.1), deadline=30, clock=clock)))
    assert "deadline" not in str(error)


@pytest.mark.parametrize("period", ["ten_minutes", "day", "month"])
@pytest.mark.parametrize("make", [QuotaGuard, QuotaGuard.batch])
def test_a_budget_of_nothing_suspends_a_tenant(gemini, clock, period, make):
    ask = asker(guard := make(tenant_budget={"acme": Budget(**{period: 0})}.get, clock=clock))
    with guard.options(tenant="acme"):
        assert spend(ask).diagnosis.quota_id == f"tenant-budget-{period.replace('_', '-')}"
    assert not gemini.requests
    assert ask().text


@pytest.mark.parametrize(("dollars", "room"), [(0.2, 0.1), (-0.5, 0.8)])
@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.parametrize("has_model", [False, True])
def test_a_charge_takes_room_and_a_credit_gives_it(gemini, clock, dollars, room, tenant, has_model):
    option = {"tenant_budget" if tenant else "budget": Budget(day=0.3)}
    guard = QuotaGuard(store=MemoryStore(), clock=clock, **option)
    if has_model:
        asker(guard)
    guard.charge(dollars, tenant=tenant)
    with guard.options(tenant=tenant):
        spend(asker(guard))
    assert_holds(gemini, room, used=0.8)
    own = guard.status()[0].pool_cost_today - gemini.bill
    assert own == pytest.approx(0 if tenant else dollars, abs=1e-5)


@pytest.mark.parametrize("dollars", ["5", float("nan"), float("inf"), True, None])
def test_a_charge_is_a_finite_number(guard, dollars):
    with pytest.raises(ValueError, match="finite number"):
        guard.charge(dollars)


def test_a_charge_that_could_be_anybodys_names_the_pools(gemini, clock):
    store = MemoryStore()
    for pool in "shop", "blog":
        asker(QuotaGuard(store=store, pool=pool, clock=clock))()
    with pytest.raises(ValueError, match=r"pool=.*blog, shop"):
        QuotaGuard(store=store, clock=clock).charge(1)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("budget", [None, Budget(day=50)])
@pytest.mark.parametrize("leave", [lambda: None, lambda: os._exit(0)], ids=["return", "_exit"])
def test_forked_workers_book_what_they_were_billed(gemini, tmp_path, budget, leave):
    guard = QuotaGuard(store=f"sqlite:///{tmp_path}/quota.db", budget=budget)

    def work():
        with suppress(QuotaError):
            asker(guard)()
        leave()

    workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(gemini.answered) == 3
    assert guard.status()[0].pool_cost_today == pytest.approx(gemini.bill, abs=1e-5)
