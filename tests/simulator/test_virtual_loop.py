import asyncio
import random
import time

import anyio
import httpx
import pytest
from google import genai
from langchain_google_genai import ChatGoogleGenerativeAI

from gemini_quota.testing import Conditions, FakeGemini, Quota, VirtualLoop
from langchain_gemini_quota import QuotaAwareChatModel
from tests.simulator.calls import PRO, ask


@pytest.fixture
def runner():
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        yield runner


def test_both_clocks_follow_the_loop_and_are_put_back(runner):
    async def main():
        wall, steady = time.time(), time.monotonic()
        await asyncio.sleep(86_400 * 3)
        return wall % 60, time.time() - wall, time.monotonic() - steady

    real = time.time, time.monotonic
    assert runner.run(main()) == (0, 86_400 * 3, 86_400 * 3)
    assert (time.time, time.monotonic) == real


def test_default_guard_waits_in_virtual_time(runner):
    async def main():
        with FakeGemini({PRO: Quota(rpm=2)}):
            await QuotaAwareChatModel(model=PRO).abatch(list("abc"))

    runner.run(main())
    assert 60 <= runner.get_loop().elapsed < 120


def test_seeded_run_repeats_exactly():
    async def main():
        conditions = {PRO: Conditions(overloaded=0.3)}
        with FakeGemini(conditions=conditions) as gemini:
            llm = ChatGoogleGenerativeAI(model=PRO)
            await asyncio.gather(*(llm.ainvoke(str(number)) for number in range(12)))
        return [(request.time, request.text, request.kind) for request in gemini.requests]

    def run():
        random.seed(0)
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(main())

    log = run()
    assert len(log) > 12
    assert run() == log


@pytest.mark.parametrize("transport", [None, httpx.AsyncHTTPTransport], ids=["default", "httpx"])
def test_sdks_own_timeout_runs_in_virtual_time(runner, transport):
    def timed_out(error):
        return "Timeout" in type(error).__name__

    async def main():
        own = {"async_client_args": {"transport": transport()}} if transport else {}
        client = genai.Client(http_options={"timeout": 300_000, **own})
        with pytest.raises(Exception, check=timed_out):  # noqa: B017
            await client.aio.models.generate_content(model=PRO, contents="Hello")

    with FakeGemini(conditions={PRO: Conditions(hang=1)}):
        runner.run(main())
    assert 300 <= runner.get_loop().elapsed <= 301


@pytest.mark.parametrize("in_thread", [asyncio.to_thread, anyio.to_thread.run_sync])
def test_time_stands_still_for_a_threads_job(runner, in_thread):
    async def main():
        async with asyncio.timeout(60):
            await in_thread(time.sleep, 0.02)

    runner.run(main())
    assert runner.get_loop().elapsed == 0


def test_thread_that_waits_for_a_timer_is_not_left_waiting(runner):
    loop = runner.get_loop()

    def job():
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0.01, "done"), loop).result()

    assert runner.run(asyncio.to_thread(job)) == "done"


def test_sync_call_on_the_loop_is_answered(runner):
    async def main():
        with FakeGemini():
            return ask(genai.Client()).text

    assert PRO in runner.run(main())


def test_task_that_begins_in_the_last_turn_is_not_left_pending():
    loop = VirtualLoop()
    late = loop.create_task(asyncio.sleep(60))
    loop.close()
    assert late.cancelled()
