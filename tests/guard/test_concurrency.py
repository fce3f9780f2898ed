"""Probes, cancellation and the event loop."""

import asyncio

import pytest

from gemini_quota import Limits, QuotaError, QuotaGuard
from gemini_quota._pool import wait_queue
from gemini_quota.testing import Failure, Reply
from tests.frameworks import LangChain, LlamaIndex
from tests.names import FLASH, PRO, wire


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def waits(events):
    return sum(event.type == "wait" for event in events)


@pytest.mark.parametrize("kind", ["rate_limit", "spend_rate", "daily_quota"])
async def test_a_closed_model_reopens_through_one_probe(app, gemini, clock, guard, kind):
    gemini.script(Failure(kind), Reply(hold=0.01))
    llm = app([PRO])
    with pytest.raises(QuotaError):
        await app([PRO], max_wait=0).aask()
    clock.advance(3_601 if kind == "daily_quota" else 70)
    with guard.track() as events:
        await asyncio.gather(*(llm.aask() for _ in range(6)))
    types = [event.type for event in events if event.type != "shrink"]
    assert types == ["wait"] * 5 + ["recovery"] + ["answer"] * 6


async def test_a_cancelled_probe_hands_over_to_the_next_call(app, gemini, clock, guard):
    gemini.script(Failure("daily_quota"), Reply(silence=30))
    llm = app([PRO])
    with pytest.raises(QuotaError):
        await llm.aask()
    clock.advance(3_601)
    probe = asyncio.create_task(llm.aask())
    await until(lambda: len(gemini.requests) == 2)
    with guard.track() as events:
        waiter = asyncio.create_task(llm.aask())
        await until(lambda: waits(events))
    await cancel(probe)
    assert (await waiter)["waited"] == 0


async def test_a_cancelled_request_still_counts_for_the_minute_in_which_it_was_sent(app, gemini):
    gemini.script(Reply(silence=30))
    llm = app([PRO], limits={PRO: Limits(rpm=1)})
    call = asyncio.create_task(llm.aask())
    await until(lambda: gemini.requests)
    await cancel(call)
    assert (await llm.aask())["waited"] == 61


async def test_waiting_leaves_the_loop_free_and_a_cancelled_waiter_leaves_the_line(
    framework, gemini
):
    guard = QuotaGuard(max_wait=7_200)
    llm = framework(guard, [PRO])
    gemini.script(Failure("rate_limit", retry_after=3_000.5))
    with guard.track() as events:
        first = asyncio.create_task(llm.aask())
        await until(lambda: waits(events) == 1)
        second = asyncio.create_task(llm.aask())
        await until(lambda: waits(events) == 2)
    await cancel(first)
    guard.reset()
    assert (await second)["attempts"] == 1
    assert wire(gemini) == [(PRO, "rate_limit"), (PRO, None)]


async def test_a_sync_call_in_the_loop_does_not_wait_for_the_tasks_that_it_blocks(
    framework, gemini
):
    guard = QuotaGuard()
    llm = framework(guard, [PRO, FLASH])
    gemini.script(Failure("rate_limit", retry_after=1.5))
    with guard.track() as events:
        task = asyncio.create_task(llm.aask())
        await until(lambda: waits(events))
    assert llm.ask()["model"] == (await task)["model"] == PRO


def test_frameworks_and_guards_share_what_one_of_them_learns(gemini, clock):
    gemini.script(Failure("daily_quota"))
    LangChain(QuotaGuard(clock=clock)).ask()
    LlamaIndex(QuotaGuard(clock=clock)).ask()
    assert wire(gemini) == [(PRO, "daily_quota"), (FLASH, None), (FLASH, None)]


def test_a_task_left_on_a_stopped_loop_does_not_hold_up_the_line(framework, gemini, monkeypatch):
    monkeypatch.setattr(wait_queue, "OVERSLEPT", 0.2)
    guard = QuotaGuard(max_wait=30)
    llm = framework(guard, [PRO])
    gemini.script(Failure("rate_limit", retry_after=1.5))
    loop = asyncio.new_event_loop()
    with guard.track() as events:
        stranded = loop.create_task(llm.aask())
    loop.run_until_complete(until(lambda: waits(events)))
    assert llm.ask()["attempts"] == 1
    assert loop.run_until_complete(stranded)["attempts"] == 2
    loop.close()


@pytest.mark.parametrize("kind", ["network", "overloaded"])
def test_a_probe_that_proves_nothing_hands_over_at_once(app, gemini, clock, kind):
    llm = app()
    gemini.outage(PRO, seconds=30, kind=kind)
    llm.ask_all("ab", 1)
    clock.advance(31)
    gemini.script(Failure("bad_request"))
    with pytest.raises(Exception, match="INVALID_ARGUMENT"):
        llm.ask()
    assert llm.ask()["model"] == PRO


@pytest.mark.parametrize(
    ("other", "prompt", "model"),
    [({}, "Hello", PRO), ({"limits": {PRO: Limits(rpm=1, tpm=500)}}, "word" * 5_000, FLASH)],
    ids=["another guard's margin", "a prompt that can never fit"],
)
async def test_a_queue_holds_up_no_call_that_has_no_business_in_it(
    framework, gemini, other, prompt, model
):
    guard = QuotaGuard(limits={PRO: Limits(rpm=1, tpm=500)})
    batch = framework(guard, [PRO])
    await batch.aask()
    with guard.track() as events:
        queued = asyncio.create_task(batch.aask())
        await until(lambda: waits(events))
    report = await framework(QuotaGuard(**other), [PRO, FLASH]).aask(prompt)
    assert (report["model"], report["waited"]) == (model, 0)
    await cancel(queued)
