"""Send, wait or fail, as a table."""

import math

import pytest

from gemini_quota import Diagnosis, Kind
from gemini_quota._call.candidate import Candidate
from gemini_quota._call.history import History
from gemini_quota._call.next_step import next_step
from gemini_quota._call.options import Options
from gemini_quota._call.steps import Fail, Listen, Send, Wait
from gemini_quota._ledger.ask import Hold, Urgency
from gemini_quota._pool.silences import Speed
from gemini_quota._report.advice import SkipReason
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD
from gemini_quota._values.route import Project, Route

NOW = 100.0


def model(pool="pool", **fields):
    return Candidate(None, None, 0, Route("model", Project("endpoint", "key")), pool, **fields)


OPEN = model()


def held(kind, wait, *, hold=None, **fields):
    cause = Diagnosis(Kind(kind))
    skip = kind not in ("rate_limit", "spend_rate")
    return model(cause=cause, hold=Hold(cause, wait, wait or 1, skip, **hold or {}), **fields)


def failed(times, backoff=0.0, cause=Diagnosis(Kind.OVERLOADED)):  # noqa: B008
    return model(cause=cause, failures=times, not_before=NOW + backoff)


REPEATED = failed(1, 2, Diagnosis(Kind.RATE_LIMIT, quota_id=IDENTICAL_PAYLOAD))
DAILY = held("daily_quota", 9_000)
DOWN = held("overloaded", 40)
CONTESTED = held("rate_limit", 30, hold={"contested": True})
BACKLOG = held("rate_limit", 200, hold={"uncertain": 180})

SPEED = Speed(usual=5, slow=13)
SENT = model(speed=SPEED, first_sent=0)


def due_in(seconds, silent_for=None):
    in_flight = () if silent_for is None else ((0, NOW - silent_for),)
    return {"deadline": 45}, {"deadline": NOW + seconds, "in_flight": in_flight}


TABLE = {
    "the first model": ([OPEN, OPEN], {}, {}, Send(0)),
    "a model is skipped": ([model(skip_reason=SkipReason("", "")), OPEN], {}, {}, Send(1)),
    "a minute limit is waited for": ([held("rate_limit", 30), OPEN], {}, {}, (0, 30)),
    "unless too long": ([held("rate_limit", 30), OPEN], {"max_wait": 10}, {}, Send(1)),
    "or the wait is used up": ([held("rate_limit", 30), OPEN], {}, {"spent": 110}, Send(1)),
    "or past fallback_after": ([held("rate_limit", 30), OPEN], {"fallback_after": 5}, {}, Send(1)),
    "of closed models, the first back": (
        [held("rate_limit", 50), held("rate_limit", 20)], {"fallback_after": 5}, {}, (1, 20),
    ),
    "a later model keeps time for its tries": ([held("rate_limit", 130), OPEN], {}, {}, Send(1)),
    "a long wait is slept in parts": ([held("rate_limit", 900)], {"max_wait": 3_600}, {}, (0, 600)),
    "but whole behind others": (
        [held("rate_limit", 900, hold={"queued": True})], {"max_wait": 3_600}, {}, (0, 900),
    ),
    "a spent day is skipped": ([DAILY, OPEN], {}, {}, Send(1)),
    "and fails the last model": ([DAILY], {}, {}, Fail()),
    "unless the guard waits for resets": ([DAILY], {"wait_for_reset": True}, {}, (0, 600)),
    "but not with a lesser cause": (
        [DAILY, held("rate_limit", 500)], {"wait_for_reset": True}, {}, Fail(),
    ),
    "a missing model is not waited for": ([held("zero_quota", 20)], {}, {}, Fail()),
    "but its probe is": ([held("zero_quota", 0)], {}, {}, (0, 1)),
    "a closed pool covers its models": ([held("billing", 60), OPEN], {}, {}, Fail()),
    "and no others": ([held("billing", 60), OPEN, model("other")], {}, {}, Send(2)),
    "a partial failure is backed off from": ([failed(1, 0.5), OPEN], {}, {}, (0, 0.5)),
    "and retried": ([failed(5), OPEN], {}, {}, Send(0)),
    "six times": ([failed(6, 8), OPEN], {}, {}, Send(1)),
    "or more on the last model": ([failed(6)], {}, {}, Send(0, Urgency.EAGER)),
    "a model that is down is skipped": ([DOWN, OPEN], {}, {}, Send(1)),
    "even for a wait": ([DOWN, held("rate_limit", 50)], {}, {}, (1, 50)),
    "but tried if it is the last usable": ([DOWN, DAILY], {}, {}, Send(0, Urgency.INSISTENT)),
    "unless the framework has a fallback": ([DOWN], {}, {"has_fallback": True}, Fail()),
    "after six tries its probes are awaited": (
        [held("overloaded", 15, failures=6, urgency=Urgency.EAGER)], {}, {}, (0, 15),
    ),
    "a repeated payload spans models": ([REPEATED, OPEN], {"fallback_after": 0}, {}, (0, 2)),
    "two timeouts end it": ([failed(1), OPEN], {}, {"timeouts": 2}, Fail()),
    "a long queue is left for another model": ([BACKLOG, OPEN], {}, {}, Send(1)),
    "but kept while its limit may rise": ([BACKLOG], {}, {}, (0, 135)),
    "a contested limit is first waited for": ([CONTESTED], {}, {"spent": 57.5}, (0, 10)),
    "and then competed for": ([CONTESTED], {}, {"spent": 68}, Send(0, Urgency.INSISTENT)),
    "a deadline ends it": ([OPEN], {"deadline": 9}, {"deadline": NOW}, Fail()),
    "no wait begins that leaves no time to answer": (
        [held("rate_limit", 26, speed=SPEED)], *due_in(30), Fail(),
    ),
    "nor one that leaves a later model none": (
        [held("rate_limit", 20), model(speed=SPEED)], *due_in(30), Send(1),
    ),
    "without a deadline, silence is listened to": (
        [SENT], {}, {"in_flight": ((0, 0),)}, Listen(math.inf),
    ),
    "with one, until it is late": ([SENT], *due_in(40, silent_for=5), Listen(8)),
    "then another request goes": ([SENT], *due_in(25, silent_for=20), Send(0, extra=True)),
    "and sooner, the more are silent": (
        [SENT], {"deadline": 45}, {"deadline": NOW + 6, "in_flight": ((0, 61), (0, 81), (0, 93))},
        Send(0, extra=True),
    ),
    "unless it could not answer in time": ([SENT], *due_in(2, silent_for=43), Listen(0.5)),
    "and in the end the next model": ([SENT, SENT], *due_in(13, silent_for=32), Send(1)),
    "a model that usually makes it is not doubled": (
        [model(speed=Speed(35, 43), first_sent=65), SENT], *due_in(10, silent_for=35),
        Listen(8),
    ),
    "unless it has lately been missing": (
        [model(speed=Speed(35, 43), first_sent=65, unreliable=True), SENT],
        *due_in(10, silent_for=35), Send(1),
    ),
    "what must not start twice is only listened to": (
        [SENT, SENT], {"deadline": 45},
        {"deadline": NOW + 13, "in_flight": ((0, 68),), "repeatable": False}, Listen(13),
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    ("candidates", "options", "history", "expected"), TABLE.values(), ids=TABLE
)
def test_the_next_step(candidates, options, history, expected):
    """A pair stands for a wait: for which model, and for how long."""
    step = next_step(Options(**options), History(candidates, **history), NOW)
    assert ((step.index, step.seconds) if isinstance(step, Wait) else step) == expected
