import asyncio
import contextvars
import gc
from itertools import zip_longest

import pytest

from gemini_quota import Budget, QuotaGuard
from gemini_quota._guard import policy_of
from gemini_quota._values.tenant import tenant_digest
from tests.names import FLASH

ACME, BOLT = tenant_digest("acme"), tenant_digest("bolt")


def whose(events):
    return [(event.tenant, event.label) for event in events]


def read_as_starlette_does(generator):
    while contextvars.copy_context().run(next, generator, None) is not None:
        pass


def test_the_tenant_reaches_every_guard_and_only_as_a_digest(framework, gemini, guard, clock):
    other = framework(QuotaGuard(clock=clock), [FLASH])
    with guard.track() as events, guard.options(tenant="acme"):
        other.ask()
        with guard.options(tenant="bolt"):
            other.stream("Hello")
        with guard.options(tenant=None):
            other.ask()
        with guard.options(deadline=30):
            other.ask()
    assert [event.tenant for event in events] == [ACME, BOLT, None, ACME]
    assert "acme" not in repr(events)


def test_a_tenant_budget_function_gets_the_name():
    budgets = {"acme": Budget(day=2), "": Budget(day=1)}
    guard = QuotaGuard(tenant_budget=budgets.get)
    assert policy_of(guard).options.tenant_budget == Budget(day=1)
    for tenant in "acme", "bolt":
        with guard.options(tenant=tenant):
            assert policy_of(guard).options.tenant_budget == budgets.get(tenant)


def test_bad_tenants_and_tenant_budgets_are_named(guard):
    with pytest.raises(TypeError, match="tenant must be text"), guard.options(tenant=17):
        pass
    with pytest.raises(TypeError, match="tenant_budget must be"):
        QuotaGuard(tenant_budget=2)
    with pytest.raises(TypeError, match="generator function"):
        guard.isolated(lambda: None)


async def test_a_task_that_outlives_its_block_keeps_the_tenant(app, guard, events):
    with guard.options(tenant="acme"):
        task = asyncio.create_task(app.ainvoke("Hello"))
    await task
    assert whose(events) == [(ACME, None)]


def test_a_request_that_inherits_a_neighbours_context_is_not_in_its_job(app, guard):
    with guard.options(tenant="acme"), guard.job(max_cost=0.000001), guard.track() as theirs:
        inherited = contextvars.copy_context()

    def next_request():
        with guard.track() as own, guard.options(tenant="bolt"):
            app.ask()
        return own

    assert (whose(inherited.run(next_request)), theirs) == ([(BOLT, None)], [])


async def test_a_task_outlives_the_block_of_an_isolated_generator(app, guard, events):
    @guard.isolated
    async def body():
        with guard.options(tenant="acme"):
            yield
            task = asyncio.create_task(app.ainvoke("Hello"))
        yield task

    await asyncio.ensure_future(anext(generator := body()))
    await (await anext(generator))
    await generator.aclose()
    assert whose(events) == [(ACME, None)]


def test_generators_that_are_read_in_turn_are_reported_and_leave_nothing(
    app, guard, events, caplog
):
    def body(tenant):
        with guard.options(tenant=tenant):
            yield from app.chunks("Hello")

    list(zip_longest(body("acme"), body("bolt")))
    app.ask()
    assert whose(events) == [(ACME, None), (BOLT, None), (None, None)]
    assert "@guard.isolated" in caplog.text


def test_an_abandoned_generator_leaves_no_tenant_behind(app, guard, events):
    def body():
        with guard.options(tenant="acme"):
            yield

    next(generator := body())
    contextvars.Context().run(generator.close)
    gc.collect()
    app.ask()
    assert whose(events) == [(None, None)]


def test_a_block_that_its_calls_may_have_missed_is_reported(guard, caplog):
    def body():
        with guard.options(tenant="acme"):
            yield "started"

    read_as_starlette_does(body())
    assert "@guard.isolated" in caplog.text


@pytest.mark.parametrize("block", [{"tenant": "acme"}, {"max_cost": 1}])
async def test_a_block_that_began_in_a_task_of_its_own_is_reported(app, guard, caplog, block):
    async def body():
        with (guard.options if "tenant" in block else guard.job)(**block):
            yield
            await app.ainvoke("Hello")

    await asyncio.ensure_future(anext(generator := body()))
    assert not caplog.records
    await anext(generator, None)
    assert "@guard.isolated" in caplog.text


@pytest.mark.parametrize("fresh_contexts", [False, True])
def test_isolated_generators_share_nothing(app, guard, events, caplog, fresh_contexts):
    @guard.isolated
    def body(tenant):
        with guard.track(tenant) as own, guard.options(tenant=tenant):
            for _ in range(2):
                yield own
                app.ask()

    generators, lists = [body("acme"), body("bolt")], []
    for generator in generators * 3:
        step = contextvars.copy_context().run if fresh_contexts else lambda f, *args: f(*args)
        lists.append(step(next, generator, None))
        app.ask()
    assert [whose(own) for own in lists[:2]] == [[(ACME, "acme")] * 2, [(BOLT, "bolt")] * 2]
    assert whose(events).count((None, None)) == 6
    assert not caplog.records


async def test_an_isolated_generator_keeps_the_blocks_it_was_created_in(app, guard, events):
    @guard.isolated
    async def body():
        with guard.track("a"):
            try:
                yield
            except KeyError:
                yield await app.ainvoke("Hello")
            finally:
                await app.ainvoke("Goodbye")

    with guard.options(tenant="acme"):
        generator = body()
    await asyncio.ensure_future(anext(generator))
    await asyncio.ensure_future(generator.athrow(KeyError()))
    await generator.aclose()
    assert whose(events) == [(ACME, "a")] * 2


@pytest.mark.parametrize("option", ["budget", "deadline", "store"])
def test_assigning_to_an_option_raises(guard, option):
    with pytest.raises(AttributeError, match=rf"QuotaGuard\({option}=…\)"):
        setattr(guard, option, None)
