"""A stream or a request that nobody waits for any more holds nothing up."""

import asyncio
import gc
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google import genai

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.genai import quota_aware
from gemini_quota.testing import Reply
from tests.frameworks import INSTALLED, Genai
from tests.names import FLASH, PRO

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


def hook(events):
    return lambda event: events.put((event.type, threading.current_thread()))


@pytest.mark.parametrize("framework", [Genai, *INSTALLED])
@pytest.mark.parametrize("deadline", [None, 30])
def test_the_garbage_collector_settles_no_stream_in_the_thread_that_it_has_interrupted(
    gemini, framework, deadline
):
    events = queue.SimpleQueue()
    app = framework(QuotaGuard(deadline=deadline, on_event=hook(events)), [PRO])
    cycle = [app.chunks("Count")]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    kind, thread = events.get(timeout=30)
    assert (kind, thread is threading.current_thread()) == ("answer", False)


@pytest.mark.parametrize("deadline", [None, 30])
async def test_an_async_interaction_that_is_dropped_counts_as_answered(gemini, deadline):
    events, errors = queue.SimpleQueue(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))
    guard = QuotaGuard(deadline=deadline, on_event=hook(events))
    client = quota_aware(genai.Client(), guard=guard).aio
    await anext(await client.interactions.create(model=PRO, input="Count", stream=True))
    gc.collect()
    kind, _ = await asyncio.to_thread(events.get, timeout=30)
    assert (kind, errors) == ("answer", [])


def test_a_hundred_requests_that_hang_leave_a_connection_for_the_next(gemini):
    hold, arrived, guard = threading.Event(), threading.Semaphore(0), QuotaGuard()
    gemini.reply = lambda request: (
        arrived.release() or Reply(hold=hold) if request.model == PRO else "Here."
    )
    models = quota_aware(genai.Client(), guard=guard).models
    with ThreadPoolExecutor(100) as threads:
        try:
            for _ in range(100):
                threads.submit(models.generate_content, model=PRO, contents="Hello")
            assert all(arrived.acquire(timeout=30) for _ in range(100))
            with guard.options(deadline=20):
                assert models.generate_content(model=FLASH, contents="Hello").text == "Here."
        finally:
            hold.set()


def test_a_request_does_not_outlast_its_jobs_timeout_by_much(gemini):
    hold, guard = threading.Event(), QuotaGuard()
    gemini.script("Hello.", Reply(hold=hold))
    app = Genai(guard, [PRO])
    app.ask()
    before = set(threading.enumerate())
    with pytest.raises(QuotaError), guard.job(timeout=0.2):
        app.ask()
    left = [each for each in set(threading.enumerate()) - before if each.name == "gemini-quota"]
    for thread in left:
        thread.join(20)
    is_alive = [thread.is_alive() for thread in left]
    hold.set()
    assert not any(is_alive)
