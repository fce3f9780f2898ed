"""No row is paid for twice, and no finished run's answer is served again."""

import asyncio
import itertools
import json
import signal
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from hashlib import blake2b, sha256
from pathlib import Path

import pytest
from click.testing import CliRunner
from langchain_core.runnables import RunnableLambda

from gemini_quota import QuotaGuard
from gemini_quota._batch import together
from gemini_quota._cli import main
from gemini_quota._stores.home import state_directory
from gemini_quota.testing import Failure
from tests.batch.rows import ROWS, sizes, texts, when_submitted
from tests.programs import Program

PROGRAM = Path(__file__).with_name("program.py")
SAMPLES = 3
"""The program asks the same question so many times, and then asks about each answer."""


@pytest.fixture(autouse=True)
def numbered_answers(gemini):
    """Every answer differs, so that a test can tell a collected one from a new one."""
    numbers = itertools.count()
    gemini.reply = lambda request: f"{request.text}/{next(numbers)}"


@pytest.fixture
def start(gemini, tmp_path):
    """Start the program, and return it once the simulator has answered this many of its jobs."""

    def start(*arguments, jobs=0):
        program = stack.enter_context(Program(PROGRAM, *arguments, cwd=tmp_path))
        while len(gemini.answered) < jobs * SAMPLES:
            assert program.poll() is None
            time.sleep(0.01)
        return program

    with ExitStack() as stack:
        yield start


def stop(program, how=signal.SIGKILL):
    program.send_signal(how)
    assert program.wait() != 0


def output(program):
    printed, errors = program.communicate()
    assert program.returncode == 0, errors
    return json.loads(printed)


def hold_later_jobs(gemini):
    """The next job ends at once, and those after it only when the test says so."""
    numbered, gemini.batch.seconds = gemini.reply, 0

    def reply(request):
        gemini.batch.seconds = 600
        return numbered(request)

    gemini.reply = reply


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["kill", "ctrl-c"])
def test_a_stopped_program_collects_both_its_finished_and_its_running_job(gemini, start, how):
    hold_later_jobs(gemini)
    stop(start(jobs=2), how)

    gemini.batch.jobs[1].finish()
    answers = output(start())
    assert len(set(answers)) == SAMPLES
    assert sizes(gemini) == [SAMPLES] * 2


@pytest.mark.parametrize("kills", [1, 3])
def test_a_killed_programs_rows_are_booked_once(gemini, start, clock, monkeypatch, tmp_path, kills):
    monkeypatch.setenv("GEMINI_QUOTA_STORE", f"sqlite:///{tmp_path}/ledger.db")
    hold_later_jobs(gemini)
    stop(start(jobs=2))
    for _ in range(kills - 1):
        program, polls = start(), len(gemini.requests)
        while len(gemini.requests) < polls + 5:  # It is waiting for the second job again.
            time.sleep(0.01)
        stop(program)
    gemini.batch.jobs[1].finish()
    output(start())

    clock.advance(3_600)  # By then the ledger counts what the dead process had reserved.
    statuses = QuotaGuard(clock=clock).status()
    assert statuses[0].budgets[0].spent == pytest.approx(gemini.bill, rel=0.001)


def test_a_program_killed_before_it_heard_of_its_job_finds_the_job(gemini, start):
    gemini.batch.seconds = 0
    gemini.batch.fail("created", Failure("network"))
    gemini.batch.fail("list", *[Failure("network")] * 1_000)
    stop(start(jobs=1))

    gemini.batch._failures.clear()
    assert len(set(output(start()))) == SAMPLES
    assert sizes(gemini) == [SAMPLES] * 2


def test_neither_a_live_nor_a_finished_program_shares_its_answers(gemini, start):
    waiting = start(jobs=1)
    gemini.batch.seconds = 0
    beside = output(start())
    gemini.batch.jobs[0].finish()
    first = output(waiting)

    assert len({*beside, *first, *output(start())}) == 3 * SAMPLES


def test_a_program_that_crashed_after_its_last_answer_pays_only_once(gemini, start):
    gemini.batch.seconds = 0
    # Only a real interpreter, and no fork, exits as Python does after an exception.
    crash = subprocess.run([sys.executable, PROGRAM, "--crash"], capture_output=True, check=False)
    assert b"A bug in the program" in crash.stderr
    assert len(set(output(start()))) == SAMPLES
    assert sizes(gemini) == [SAMPLES] * 2


def test_a_resume_file_and_the_record_never_serve_one_answer_twice(gemini, start):
    hold_later_jobs(gemini)
    stop(start("--resume=job.db", jobs=2))
    gemini.batch.jobs[1].finish()
    resumed = output(start("--resume=job.db"))
    assert sizes(gemini) == [SAMPLES] * 2

    gemini.reply, gemini.batch.seconds = None, 0
    assert len(set(resumed) - set(output(start("--resume=another.db")))) == SAMPLES
    assert sizes(gemini) == [SAMPLES] * 4


def test_equal_prompts_are_separate_samples_in_one_batch_and_in_the_next(gemini, llm):
    gemini.batch.seconds = 0
    assert len({*texts(llm.batch(["a"] * 3)), *texts(llm.batch(["a"] * 3))}) == 6


async def interrupt(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_an_interrupted_cell_collects_its_rounds_and_steps_but_no_earlier_cells(
    gemini, clock, llm, monkeypatch
):
    monkeypatch.setattr(together, "MOST_AT_ONCE", 2)
    gemini.batch.seconds = 10
    earlier = texts(await llm.abatch(["a"] * 4))
    chain = RunnableLambda(str) | llm | (lambda message: message.text) | llm
    await interrupt(await when_submitted(clock, gemini, chain.abatch(["a"] * 4), jobs=6))

    answers = texts(await chain.abatch(["a"] * 4))
    assert len({answer.rpartition("/")[0] for answer in answers} - set(earlier)) == 4
    assert sizes(gemini) == [2] * 6


def test_the_rows_beside_one_that_raised_are_collected_by_the_next_batch(gemini, llm):
    gemini.script("first", Failure("bad_request"))
    with pytest.raises(Exception, match="invalid argument"):
        llm.batch(ROWS)

    assert texts(llm.batch(ROWS))[0] == "first"
    assert sizes(gemini) == [12, 1]


async def test_a_job_that_was_cancelled_in_the_meantime_is_submitted_again(gemini, clock, llm):
    await interrupt(await when_submitted(clock, gemini, llm.abatch(ROWS)))
    gemini.batch.jobs[0].cancel()
    assert len(await llm.abatch(ROWS)) == 12
    assert sizes(gemini) == [12, 12]


async def test_a_changed_prompt_or_setting_is_asked_afresh(gemini, clock, llm):
    await interrupt(await when_submitted(clock, gemini, llm.abatch(["a", "b", "c"])))
    await asyncio.gather(llm.ainvoke("a"), llm.ainvoke("B"), llm.ainvoke("c", temperature=0.1))
    assert sizes(gemini) == [3, 2]


async def test_a_row_is_collected_only_by_the_tenant_it_was_bought_for(gemini, clock, guard, llm):
    def ask(tenant):
        return llm.ainvoke("a", {"metadata": {"quota_tenant": tenant}})

    await interrupt(await when_submitted(clock, gemini, ask("acme")))
    assert texts([await ask("bolt"), await ask(None), await ask("acme")]) == ["a/1", "a/2", "a/0"]

    await interrupt(await when_submitted(clock, gemini, ask(None), jobs=4))
    assert ((await ask("bolt")).text, len(gemini.batch.jobs)) == ("a/3", 4)
    assert b"acme" not in (state_directory() / "batch-jobs.db").read_bytes()


def test_the_record_is_private_and_holds_no_prompt_answer_or_key(gemini, llm):
    llm.invoke("a secret")
    files = [path for path in state_directory().rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    content = (state_directory() / "batch-jobs.db").read_bytes()
    assert gemini.batch.jobs[0].name.encode() in content
    assert b"secret" not in content
    assert gemini.api_key.encode() not in content


@pytest.mark.parametrize("damage", ["not a database", "a later format"])
def test_a_record_that_cannot_be_read_is_named_and_left_alone(gemini, llm, damage):
    path = state_directory() / "batch-jobs.db"
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("CREATE TABLE other (x); PRAGMA user_version = 2")
    if damage == "not a database":
        path.write_text("name,label\n" * 100)
    before = path.read_bytes()

    errors = llm.batch(ROWS, return_exceptions=True)
    assert all("batch-jobs.db" in str(error) for error in errors)
    assert (path.read_bytes(), gemini.requests) == (before, [])


async def test_the_command_lists_and_cancels_open_jobs(gemini, clock, llm):
    def jobs(*arguments):
        return CliRunner().invoke(main, ["jobs", *arguments]).output

    assert jobs() == "No batch job is open.\n"
    await interrupt(await when_submitted(clock, gemini, llm.abatch(ROWS)))
    await interrupt(await when_submitted(clock, gemini, llm.ainvoke("a"), jobs=2))
    ready, running = gemini.batch.jobs
    ready.finish()

    assert f"{ready.name}  gemini-flash-latest  12 rows  ready to collect" in jobs()
    assert f"{running.name}  gemini-flash-latest  1 row  running" in jobs()
    assert "already ended" in jobs("cancel", ready.name)
    assert "not found" in jobs("cancel", "batches/unknown")
    assert jobs("cancel", running.name) == f"Cancelled {running.name}.\n"
    assert (running.state, running.name in jobs()) == ("CANCELLED", False)


def test_forgotten_rows_are_asked_afresh(gemini, start):
    stop(start(jobs=1))

    assert f"Forgot {SAMPLES} rows" in CliRunner().invoke(main, ["jobs", "forget"]).output
    gemini.batch.seconds = 0
    output(start())
    assert sizes(gemini) == [SAMPLES] * 3


def test_rows_that_version_0_2_recorded_are_collected(gemini, start):
    gemini.batch.seconds = 0
    subprocess.run([sys.executable, PROGRAM, "--crash"], capture_output=True, check=False)
    paid = len(gemini.answered)
    endpoint = f"gemini {gemini.url} {gemini.api_key}".encode()
    address = f"{sha256(endpoint).hexdigest()[:12]} models/gemini-flash-latest False"
    with closing(sqlite3.connect(state_directory() / "batch-jobs.db")) as db, db:
        rows = db.execute("SELECT rowid FROM rows ORDER BY rowid").fetchall()
        for (row,), request in zip(rows, gemini.answered, strict=True):
            body = {
                "contents": [{"parts": [{"text": request.text}], "role": "user"}],
                "generationConfig": {},
            }
            digest = blake2b((address + json.dumps(body)).encode(), digest_size=16).digest()
            db.execute("UPDATE rows SET digest=? WHERE rowid=?", (digest, row))

    assert len(output(start())) == SAMPLES
    assert len(gemini.answered) == paid
