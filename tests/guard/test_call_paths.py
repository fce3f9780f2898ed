"""Every way to call a model, against each of the three limits."""

import inspect

import pytest

from gemini_quota.testing import Quota, Spend
from tests.frameworks import City
from tests.names import FLASH, PRO, long_prompt, wire

PATHS = ["invoke", "batch", "stream", "structured", "tools"]


@pytest.fixture(params=PATHS + [f"a{path}" for path in PATHS])
def call_twice(request, app, gemini):
    """The first call uses the limit up, and the second meets it."""
    call = getattr(app(), request.param)

    async def run():
        for _ in range(2):
            answer = call(long_prompt())
            answer = await answer if inspect.isawaitable(answer) else answer
        if request.param.endswith("structured"):
            assert isinstance(answer, City)
        elif request.param.endswith("tools"):
            assert answer == "weather"
        else:
            assert answer == f"A simulated answer from {gemini.answered[-1].model}."

    return run


async def test_a_minute_limit_is_waited_out(call_twice, gemini, clock):
    gemini.quotas[PRO] = Quota(rpm=1)
    await call_twice()
    assert wire(gemini) == [(PRO, None), (PRO, "rate_limit"), (PRO, None)]
    assert gemini.requests[1].body == gemini.requests[2].body
    assert 60 <= clock.elapsed < 62


async def test_a_daily_quota_takes_the_next_model(call_twice, gemini, clock):
    gemini.quotas[PRO] = Quota(rpd=1)
    await call_twice()
    assert wire(gemini) == [(PRO, None), (PRO, "daily_quota"), (FLASH, None)]
    assert gemini.requests[1].body == gemini.requests[2].body
    assert clock.elapsed == 0


async def test_a_spend_limit_is_met_with_a_cheaper_request(call_twice, gemini):
    gemini.spend = Spend(tokens=10_000, window=5)
    await call_twice()
    assert wire(gemini) == [(PRO, None), (PRO, "spend_rate"), (PRO, "spend_rate"), (PRO, None)]
    full, small = gemini.answered
    assert small.body["contents"] == full.body["contents"]
    assert small.output_tokens < 0.55 * full.output_tokens
