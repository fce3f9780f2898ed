"""A call answers or raises within its deadline, and a silent request gets another beside it."""

import asyncio
import inspect
import threading

import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Conditions, Failure, FakeGemini, Quota, Reply
from tests import traffic
from tests.names import FLASH, PRO, wire
from tests.traffic import lost, share, slowest

STEADY = Conditions(spread=0)
HANGS = Conditions(hang=1)
PATHS = ["invoke", "ainvoke", "stream", "astream"]


async def answer(call):
    result = call("Hello")
    return await result if inspect.isawaitable(result) else result


@pytest.mark.parametrize("path", PATHS)
class TestEveryPath:
    async def test_a_silent_server_ends_at_a_deadline_under_ten_seconds(
        self, app, gemini, clock, path
    ):
        gemini.conditions, gemini.strict = {"*": HANGS}, True
        with pytest.raises(QuotaError, match="deadline of 5 s") as raised:
            await answer(getattr(app(deadline=5), path))
        assert 4.5 < clock.elapsed <= 5
        assert raised.value.attempts == len(gemini.requests)
        assert {request.model for request in gemini.requests} == {PRO, FLASH}

    async def test_a_later_model_gets_time_to_answer(self, app, gemini, clock, path):
        gemini.conditions = {PRO: HANGS, FLASH: STEADY}
        assert await answer(getattr(app(deadline=30), path))
        assert gemini.requests[-1].model == FLASH
        assert clock.elapsed < 30


@pytest.mark.parametrize("path", ["stream", "astream"])
async def test_a_stream_that_stalls_raises_with_what_it_delivered(framework, path):
    release = threading.Event()
    with FakeGemini() as gemini:
        llm = framework(guard := QuotaGuard(), [PRO])
        await answer(getattr(llm, path))
        gemini.script(*[Reply("Once upon a time", hold=release)] * 3)
        with guard.options(deadline=3), pytest.raises(QuotaError, match="broke off") as raised:
            await answer(getattr(llm, path))
        release.set()
    assert raised.value.partial == "Once u"


def test_no_wait_begins_that_cannot_end_in_time(app, gemini, clock):
    gemini.script(Failure("rate_limit", retry_after=40))
    with pytest.raises(QuotaError):
        app([PRO], deadline=30).ask()
    assert (clock.elapsed, wire(gemini)) == (0, [(PRO, "rate_limit")])


def test_a_slow_answer_is_not_thrown_away_for_the_request_beside_it(project):
    project.gemini.conditions = {"*": STEADY}
    client = project.client(deadline=45)
    project.run(project.chat(client, calls=20, every=1))
    project.gemini.conditions = {"*": Conditions(spread=0, startup=15)}
    outcome = project.run(project.call(client))
    assert len(project.gemini.requests) > 21
    assert outcome.seconds == pytest.approx(20.8, abs=0.1)


@pytest.mark.parametrize("streamed", [False, True])
def test_requests_that_hang_cost_no_call(project, streamed):
    project.gemini.conditions = {"*": Conditions(hang=0.03)}
    client = project.client(deadline=45)
    outcomes = project.run(project.chat(client, calls=200, every=0.5, streamed=streamed))
    assert any(request.hung for request in project.gemini.requests)
    assert not lost(outcomes)


def test_extra_requests_are_five_in_a_hundred_and_two_to_begin_with(project):
    project.gemini.conditions = {"*": HANGS}
    outcomes = project.run(project.chat(project.client(deadline=20), calls=100, every=1))
    assert len(project.gemini.requests) in (106, 107)
    assert slowest(outcomes) <= 20


def test_a_model_that_hangs_from_the_start_costs_no_call(project):
    project.gemini.conditions = {PRO: HANGS, FLASH: STEADY}
    client = project.client([PRO, FLASH], deadline=30)
    assert share(project.run(project.chat(client, calls=50, every=1)), FLASH) == 1


@pytest.mark.parametrize(
    ("fallback", "every", "most"),
    [
        (Conditions(thinking_tokens=0), 1, 0.05),
        (Conditions(thinking_tokens=0), 0, 0.05),
        # Some of these answers take longer than the time that is kept for them.
        (Conditions(), 1, 0.2),
        # A burst waits until the first model cannot be merely slow, which leaves the median's time.
        (Conditions(), 0, 0.55),
    ],
)
def test_calls_lost_to_a_hang_from_the_start_when_the_fallback_varies(fallback, every, most):
    outcomes = []
    for seed in range(1, 7):
        with traffic.project(seed) as project:
            project.gemini.conditions = {PRO: HANGS, FLASH: fallback}
            client = project.client([PRO, FLASH], deadline=30)
            outcomes += project.run(project.chat(client, calls=40, every=every))
    assert len(lost(outcomes)) <= most * len(outcomes)


@pytest.mark.parametrize("every", [0, 1, 40])
@pytest.mark.parametrize("fallback", [None, "quick", "usual", "slow"])
def test_a_healthy_model_that_fits_the_deadline_gets_few_extra_requests(project, fallback, every):
    slow = Conditions(spread=0, startup=17.2)
    others = {"quick": Conditions(thinking_tokens=0), "usual": Conditions(), "slow": slow}
    project.gemini.conditions = {PRO: slow, FLASH: others.get(fallback, slow)}
    client = project.client([PRO, FLASH] if fallback else [PRO], deadline=30)
    assert not lost(project.run(project.chat(client, calls=40, every=every)))
    assert len(project.gemini.requests) <= 44


def test_an_extra_request_is_admitted_like_any_other(project):
    project.gemini.conditions, project.gemini.quotas = {"*": HANGS}, {FLASH: Quota(rpm=1)}
    project.run(project.chat(project.client(deadline=20), calls=2, every=1))
    assert len(project.gemini.requests) == 2


def test_without_a_deadline_nothing_is_sent_twice(project):
    project.gemini.conditions = {"*": Conditions(slow=0.1)}
    assert not lost(project.run(project.chat(project.client(), calls=60, every=1)))
    assert len(project.gemini.requests) == 60


async def test_options_hold_for_one_guards_block_and_the_tasks_that_it_starts(app, gemini):
    llm, other = app(), app()
    gemini.script(Failure("rate_limit", retry_after=30.5))
    with llm.llm.guard.options(max_wait=100), llm.llm.guard.options(fallback_after=0):
        assert (await asyncio.create_task(llm.aask()))["model"] == FLASH
        assert other.ask()["waited"] > 30
    gemini.script(Failure("rate_limit", retry_after=30.5))
    assert llm.ask()["model"] == PRO


@pytest.mark.parametrize(
    ("options", "message"),
    [({"store": "x"}, "not store"), ({"deadline": 0}, "deadline"), ({"priority": "low"}, "normal")],
)
def test_a_bad_option_for_a_block_names_its_fix(guard, options, message):
    with pytest.raises((TypeError, ValueError), match=message), guard.options(**options):
        pass


def test_a_model_that_hangs_for_everybody_is_left(project):
    project.gemini.conditions = {PRO: HANGS, FLASH: STEADY}
    outcomes = project.run(project.chat(project.client([PRO, FLASH], deadline=30), 200, every=1))
    assert not lost(outcomes)
    assert sum(call.seconds > 7 for call in outcomes[100:]) <= 5
