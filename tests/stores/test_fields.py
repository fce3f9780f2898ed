"""Redis holds a record as fields, and any sequence of changes leaves there what memory has."""

import pytest
from hypothesis import HealthCheck, given, settings

from gemini_quota._ledger.account import BUDGET_PERIODS
from gemini_quota._ledger.admission import admit
from gemini_quota._ledger.ask import Ask
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.window import Load, Period
from gemini_quota._stores.redis import RedisStore
from tests.guard.test_ledger_properties import play, steps

LIMITS = (Limit(Scope.MODEL, "requests", Period.MINUTE, 3),)


def outlook(state, now):
    """What a state means for the next calls."""
    replies = [admit(state, Ask(model, Load(1, 500, 0.01), LIMITS), now)[1] for model in "ab"]
    waits = [getattr(reply, "wait", -1) for reply in replies]
    dollars = [state.account.dollars(period, now) for period in BUDGET_PERIODS]
    return [*waits, *dollars, *state.account.in_flight(Period.DAY, now), state.pressure(now)]


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(steps)
def test_another_process_reads_what_was_written(redis_server, steps):
    redis_server.client.flushall()
    writer, reader = RedisStore(redis_server.url), RedisStore(redis_server.url)
    for state, now, _ in play(steps, LIMITS):
        writer.update("pool", lambda *_, new=state: (new, None), lambda at=now: at)
        read = reader.update("pool", lambda stored, _: (stored, stored), lambda at=now: at)
        assert outlook(read, now) == pytest.approx(outlook(state, now), abs=1e-6)
