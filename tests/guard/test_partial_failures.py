"""Answers that take seconds, and failures that are partial."""

import pytest

from gemini_quota import QuotaGuard
from gemini_quota.testing import Conditions, Failure
from tests.names import FLASH, PRO
from tests.traffic import lost, share

STOCK_TRIES = 6
QUICK = {"startup": 0.05, "thinking_tokens": 0, "answer_tokens": 10}
SLOW = {"startup": 20}
STEADY = {"spread": 0}


# Every value meets every value of the other two parameters.
@pytest.mark.parametrize(
    ("failure", "a_minute", "speed"),
    [
        ("overloaded", 1, QUICK),
        ("overloaded", 60, SLOW),
        ("overloaded", 1_000, QUICK),
        ("bare_429", 1, SLOW),
        ("bare_429", 60, QUICK),
        ("bare_429", 1_000, SLOW),
    ],
)
class TestNeverWorseThanStock:
    @pytest.mark.parametrize("rate", [0.05, 0.5, 0.8, 0.95])
    def test_no_more_calls_are_lost_than_six_blind_tries_lose(
        self, project, rate, failure, a_minute, speed
    ):
        project.gemini.conditions = {"*": Conditions(**{failure: rate}, **speed)}
        outcomes = project.run(project.chat(project.client(), calls=40, every=60 / a_minute))
        assert len(lost(outcomes)) <= 40 * rate**STOCK_TRIES
        assert all(call.error.attempts >= STOCK_TRIES for call in lost(outcomes))

    @pytest.mark.parametrize("rate", [0.3, 0.5])
    def test_while_half_succeed_nearly_every_call_gets_its_model(
        self, project, rate, failure, a_minute, speed
    ):
        project.gemini.conditions = {PRO: Conditions(**{failure: rate}, **speed)}
        client = project.client([PRO, FLASH])
        outcomes = project.run(project.chat(client, calls=100, every=60 / a_minute))
        assert not lost(outcomes)
        assert share(outcomes, PRO) >= 0.95


def test_a_model_that_goes_down_is_left_at_once_and_is_back_soon_after_it_is(project):
    project.gemini.conditions = {"*": Conditions(**STEADY)}
    client = project.client([PRO, FLASH])
    project.run(project.chat(client, calls=20, every=0.5))
    project.gemini.conditions[PRO] = Conditions(overloaded=1)
    during = project.run(project.chat(client, calls=200, every=0.5))
    assert len(project.gemini.refused) <= 40
    assert sum(call.seconds > 7 for call in during[20:]) <= 8
    project.gemini.conditions[PRO] = Conditions(**STEADY)
    after = project.run(project.chat(client, calls=60, every=0.5))
    assert share(after[40:], PRO) == 1


def test_429s_that_do_not_depend_on_load_cost_no_concurrency(project):
    project.gemini.conditions = {"*": Conditions(bare_429=0.25, **STEADY)}
    assert not lost(project.run(project.job(project.client(), calls=300, callers=50)))
    assert project.now < 1.35 * 6 * 6.4


@pytest.mark.parametrize("also_at_random", [0, 0.1])
def test_429s_that_depend_on_load_bring_it_down_to_what_is_served(project, also_at_random):
    project.gemini.conditions = {"*": Conditions(concurrency=15, bare_429=also_at_random, **STEADY)}
    assert not lost(project.run(project.job(project.client(), calls=300, callers=50)))
    assert project.now < 1.15 * 20 * 6.4
    assert len(project.gemini.refused) < 200


@pytest.mark.parametrize(("capacity", "travel"), [(4, 0.1), (15, 0.4)])
def test_the_capacity_is_found_although_requests_overtake_each_other(project, capacity, travel):
    jitter = {"request_travel": (travel / 4, travel), "answer_travel": travel / 2}
    project.gemini.conditions = {"*": Conditions(concurrency=capacity, **jitter, **STEADY)}
    calls, callers = 20 * capacity, 3 * capacity
    assert not lost(project.run(project.job(project.client(), calls=calls, callers=callers)))
    assert project.now < 1.25 * 20 * 6.4
    assert len(project.gemini.refused) < 0.6 * calls


def test_concurrency_returns_when_the_capacity_does(project):
    project.gemini.conditions = {"*": Conditions(concurrency=10, **STEADY)}
    client = project.client()
    project.run(project.job(client, calls=60, callers=50))
    project.gemini.conditions, began = {"*": Conditions(**STEADY)}, project.now
    project.run(project.job(client, calls=400, callers=50))
    assert project.now - began < 2 * 8 * 6.4


def test_an_outage_is_seen_although_concurrency_is_being_held_down(project):
    project.gemini.conditions = {"*": Conditions(concurrency=10, **STEADY)}
    client = project.client([PRO, FLASH])
    project.run(project.job(client, calls=60, callers=30))
    project.gemini.conditions = {PRO: Conditions(overloaded=1), FLASH: Conditions(**STEADY)}
    project.gemini.requests.clear()
    assert not lost(project.run(project.chat(client, calls=100, every=0.5)))
    assert len(project.gemini.refused) <= 30


def test_a_prompt_that_always_fails_closes_nothing_and_ends(project):
    internal = Failure(status=500, body={"error": {"code": 500, "status": "INTERNAL"}})
    project.gemini.reply = lambda request: internal if request.input_tokens < 10 else None
    bad, chat = project.run(
        project.call(project.client([PRO], QuotaGuard.batch), tokens=5),
        project.chat(project.client([PRO, FLASH]), calls=10, every=40, after=20),
    )
    assert bad.error.attempts < 20
    assert share(chat, PRO) == 1


def test_a_long_wait_for_one_model_leaves_the_next_its_tries(project):
    project.gemini.conditions = {PRO: Conditions(concurrency=2), FLASH: Conditions(overloaded=0.3)}
    outcomes = project.run(project.chat(project.client([PRO, FLASH]), calls=120, every=0.5))
    assert all(call.error.attempts >= STOCK_TRIES for call in lost(outcomes))
    assert share(outcomes, FLASH) > 0
