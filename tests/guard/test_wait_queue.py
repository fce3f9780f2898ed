"""The wait queue on its own: order, forecasts, and who is woken."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import crowds
from gemini_quota import Diagnosis, Kind, QuotaGuard
from gemini_quota._guard import policy_of
from gemini_quota._ledger import caps
from gemini_quota._ledger.ask import Hold
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.window import Load
from gemini_quota._pool.wait_queue import OVERSLEPT, LineName, Waiter, WaitQueue
from gemini_quota._runtime.clock import Bell
from gemini_quota._values.route import Project

LINE = LineName("model", 0, ())
TWO_A_MINUTE = Hold(Diagnosis(Kind.RATE_LIMIT), 10, 10, limits=(Limit.of_google("requests", 2),))


def waiters(count):
    return [Waiter(arrived, Load(1, 10)) for arrived in range(count)]


def asleep(queue, calls, hold=TWO_A_MINUTE):
    for waiter in calls:
        queue.join(LINE, waiter, hold, 0)
    for waiter in calls:
        waiter.bell = Bell()
    return calls


def woken(calls):
    return [position for position, waiter in enumerate(calls) if waiter.bell.done()]


@pytest.fixture
def queue():
    return WaitQueue(lambda *_: lambda tenant: 0.0)


@pytest.fixture
def hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def test_calls_stand_in_order_of_arrival_whenever_they_join(queue):
    calls = waiters(5)
    asleep(queue, calls[::-1])
    holds = [queue.hold_for(LINE, waiter, 4) for waiter in calls]
    assert [hold and hold.wait for hold in holds] == [None, 6, 66, 66, 126]
    assert all(hold.queued for hold in holds[1:])


def test_another_line_is_not_held_up(queue):
    asleep(queue, waiters(1))
    assert queue.hold_for(LINE._replace(size=1), *waiters(1), 0) is None


def test_news_wakes_only_the_first(queue):
    calls = asleep(queue, waiters(3))
    queue.wake()
    assert woken(calls) == [0]


def test_a_new_first_looks_again_for_what_it_may_have_missed(queue):
    [first] = waiters(1)
    queue.join(LINE, first, TWO_A_MINUTE, 0)
    assert first.bell.done()


def test_the_first_to_leave_wakes_the_next(queue):
    calls = asleep(queue, waiters(3))
    queue.leave(LINE, calls[0])
    assert woken(calls) == [1]


def test_the_last_is_woken_when_an_earlier_call_pushes_it_back(queue):
    calls = waiters(4)
    asleep(queue, [calls[0], *calls[2:]])
    queue.join(LINE, calls[1], TWO_A_MINUTE, 0)
    assert woken(calls) == [3]


def test_all_are_woken_when_the_cause_changes(queue):
    calls = asleep(queue, waiters(3))
    queue.join(LINE, calls[0], Hold(Diagnosis(Kind.SPEND_RATE), 5, 5), 0)
    assert woken(calls) == [1, 2]


def test_one_that_oversleeps_loses_its_place(queue):
    stranded, second = asleep(queue, waiters(2))
    stranded.wakes_at = 10
    assert queue.hold_for(LINE, second, 10 + OVERSLEPT)
    assert queue.hold_for(LINE, second, 11 + OVERSLEPT) is None


def test_the_calls_behind_the_first_are_its_claim(queue):
    first, *_ = asleep(queue, waiters(3))
    claim = queue.behind(LINE, first)
    assert (claim.first_arrival, claim.last_arrival, claim.load) == (1, 2, Load(2, 20))


def test_no_wake_up_is_lost_among_threads(queue, hasty_threads):
    calls, served = waiters(40), []
    asleep(queue, random.Random(1).sample(calls, len(calls)))

    def take_turn(waiter):
        while queue.hold_for(LINE, waiter, 0):
            waiter.bell.result(timeout=30)
            waiter.bell = Bell()
        served.append(waiter)
        queue.leave(LINE, waiter)

    with ThreadPoolExecutor(len(calls)) as threads:
        list(threads.map(take_turn, reversed(calls)))
    assert served == calls


def test_a_pool_that_is_adopted_again_is_never_out_of_sight(hasty_threads):
    policy, account = policy_of(QuotaGuard()), Project("endpoint", "key")
    policy.adopt(account)
    with ThreadPoolExecutor(1) as thread:
        adopting = thread.submit(lambda: [policy.adopt(account) for _ in range(20_000)])
        while not adopting.done():
            assert policy.recent_pools == ["key"]


def test_a_job_is_asked_no_more_often_for_a_call_when_more_tenants_wait(monkeypatch):
    asked, verdict = [], caps.verdict
    monkeypatch.setattr(caps, "verdict", lambda *terms: asked.append(1) or verdict(*terms))

    def questions_for_a_call(tenants):
        asked.clear()
        crowds.tenants_in_a_job(tenants)
        return len(asked) / tenants

    assert questions_for_a_call(600) < 2 * questions_for_a_call(100)
