"""Ctrl-C and kills, in a process of their own."""

import signal
import threading
import time
from contextlib import ExitStack, suppress

import pytest

from gemini_quota import QuotaGuard
from gemini_quota.testing import FakeGemini, Reply
from tests.frameworks import Genai
from tests.names import FLASH
from tests.programs import Program

PROGRAM = """
import asyncio, signal, sys
from concurrent.futures import ThreadPoolExecutor
from google import genai
from gemini_quota import QuotaGuard
from gemini_quota.genai import quota_aware

signal.signal(signal.SIGINT, signal.default_int_handler)
way, file, model = sys.argv[1:]
guard = QuotaGuard.batch()
client, rows = quota_aware(genai.Client(), guard=guard), (f"Row {n}" for n in range(12))

async def caller():
    while row := next(rows, None):
        await client.aio.models.generate_content(model=model, contents=row)

async def main():
    with guard.job(resume=file):
        await asyncio.gather(*(caller() for _ in range(3)))

if way == "tasks":
    asyncio.run(main())
else:
    with guard.job(resume=file), ThreadPoolExecutor(3) as threads:
        ask = lambda row: client.models.generate_content(model=model, contents=row)
        list(threads.map(ask, rows))
"""


@pytest.fixture
def stalled(clean_environment, tmp_path):
    """Starts a job, and returns when three rows are answered and three more are in flight."""
    all_sent, release = threading.Event(), threading.Event()

    def reply(request):
        if len(gemini.requests) == 6:
            all_sent.set()
        return Reply(hold=release if len(gemini.requests) > 3 else None)

    def start(way):
        (script := tmp_path / "program.py").write_text(PROGRAM)
        process = stack.enter_context(Program(script, way, "job.db", FLASH, cwd=tmp_path))
        assert all_sent.wait(60)
        return process, gemini, release

    with FakeGemini(reply=reply) as gemini, ExitStack() as stack:
        yield start
        release.set()


def run_again(tmp_path):
    guard = QuotaGuard()  # The program and the simulator are on the real clock too.
    with guard.job(resume=tmp_path / "job.db") as job:
        Genai(guard, [FLASH]).ask_all([f"Row {n}" for n in range(12)], callers=1)
    return job


def ctrl_c(process):
    process.send_signal(signal.SIGINT)
    while "already paid for (3)" not in process.stderr.read():
        assert process.poll() is None
        time.sleep(0.01)


@pytest.mark.parametrize("way", ["threads", "tasks"])
def test_ctrl_c_keeps_the_answers_under_way_and_sends_no_more(stalled, way, tmp_path):
    process, gemini, release = stalled(way)
    ctrl_c(process)
    release.set()
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert len(gemini.requests) == 6
    run_again(tmp_path)
    assert len(gemini.requests) == 12


def test_a_second_ctrl_c_stops_at_once(stalled):
    process, _, _ = stalled("threads")
    ctrl_c(process)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate()[1]


def test_a_kill_loses_only_the_requests_in_flight_and_counts_them(stalled, tmp_path):
    process, gemini, release = stalled("tasks")
    with pytest.raises(ValueError, match="in use by another run"):
        run_again(tmp_path)
    process.kill()
    process.wait()
    release.set()
    job = run_again(tmp_path)
    assert len(gemini.requests) == 15
    assert job.cost > gemini.bill * 13 / 15


def test_an_interrupt_that_the_block_swallows_still_ends_it(guard):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), guard.job(calls=1), suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_jobs_that_end_out_of_turn_restore_the_signal_handler(guard):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ExitStack() as first, ExitStack() as second:
            first.enter_context(guard.job(calls=1))
            second.enter_context(guard.job(calls=1))
            first.close()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
