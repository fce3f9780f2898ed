"""The bare client and LangChain, with a guard each."""

import asyncio

import pytest

from gemini_quota import Budget, Limits, QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from tests.frameworks import Genai, LangChain
from tests.names import FLASH, PRO, wire


@pytest.fixture(params=[(Genai, LangChain), (LangChain, Genai)])
def pair(request, gemini, clock):
    def make(models, **options):
        return [each(QuotaGuard(clock=clock, **options), models) for each in request.param]

    return make


def test_they_share_a_closure(pair, gemini):
    gemini.script(Failure("daily_quota"))
    for app in pair([PRO, FLASH]):
        app.ask()
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]


def test_they_share_a_budget(pair, gemini):
    one, other = pair([PRO], budget=Budget(day=0.5))
    gemini.script(Reply(thinking_tokens=60_000))
    one.ask()
    with pytest.raises(QuotaError, match="budget"):
        other.ask()
    assert len(gemini.requests) == 1


async def test_they_share_a_queue_in_order_of_arrival(gemini, clock):
    options = {"clock": clock, "limits": {PRO: Limits(rpm=1)}, "max_wait": 600}
    bare, chain = (each(QuotaGuard(**options), [PRO]) for each in (Genai, LangChain))
    calls = []
    with clock.running():  # Time stands still until all are in line.
        for n, app in enumerate([bare, chain, bare, chain]):
            calls.append(asyncio.create_task(app.ainvoke(str(n))))
            await asyncio.sleep(0.1)
    await asyncio.gather(*calls)
    assert [request.text for request in gemini.requests] == list("0123")
    assert clock.elapsed >= 180
