"""Which calls in other threads a job covers."""

import asyncio
import contextvars
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota._values.tenant import tenant_digest
from langchain_gemini_quota import QuotaAwareChatModel
from tests.frameworks import Genai
from tests.names import FLASH

OUTSIDE = "outside that job's max_cost"


@pytest.fixture
def in_thread():
    """Runs a function on a thread that is older than any job, and has no context."""
    with ThreadPoolExecutor(1) as threads:
        threads.submit(int).result()
        yield lambda function: threads.submit(function).result()


@pytest.fixture
def notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)


@contextmanager
def web_server(app, guard):
    """Yields a function that asks the server as a tenant. Each request gets a new thread."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with guard.options(tenant=self.path[1:]):
                answer = app.invoke("Hello")
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(answer.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False
        ) as web:
            try:
                yield lambda tenant: web.get(f"/{tenant}").text
            finally:
                server.shutdown()


def test_a_job_leaves_a_threaded_server_alone(framework, gemini, guard, clock, tmp_path):
    gemini.reply = lambda _: f"Answer {len(gemini.requests)}"
    bulk, answers = QuotaGuard.batch(clock=clock), []
    with web_server(framework(guard, [FLASH]), guard) as ask:
        for tenant in "acme", "bolt":
            with bulk.job(resume=tmp_path / "job.db", max_cost=0.000001, timeout=1) as job:
                clock.advance(2)
                answers += ask(tenant), ask("")
            assert (job.done, job.cost) == (0, 0)
    assert answers == [f"Answer {number}" for number in (1, 2, 3, 4)]


def test_one_pool_of_threads_serves_two_jobs_in_turn(framework, gemini, guard, caplog):
    app = framework(guard, [FLASH])
    with ThreadPoolExecutor(4) as threads:
        for _ in range(2):
            before = len(gemini.answered)
            with guard.job(max_cost=0.05) as job:
                calls = [threads.submit(app.ask) for _ in range(20)]
                stopped = [call for call in calls if isinstance(call.exception(), QuotaError)]
            assert 0 < job.done == len(gemini.answered) - before == 20 - len(stopped)
            assert sum(request.cost for request in gemini.answered[before:]) <= 0.06
        threads.submit(app.ask).result()
    assert OUTSIDE not in caplog.text


def test_answers_of_other_threads_are_kept_and_replayed(app, gemini, guard, in_thread, tmp_path):
    for _ in range(2):
        with guard.job(resume=tmp_path / "job.db") as job:
            in_thread(app.ask), in_thread(lambda: app.stream("Hello"))
        assert (job.done, len(gemini.requests)) == (2, 2)


@pytest.mark.parametrize("own", ["tenant", "job", "metadata"])
def test_a_call_with_an_owner_of_its_own_is_left_alone(gemini, guard, in_thread, caplog, own):
    llm = QuotaAwareChatModel(model=FLASH, guard=guard)

    def ask():
        if own == "metadata":
            return llm.invoke("Hello", {"metadata": {"quota_tenant": "acme"}})
        with guard.options(tenant="acme") if own == "tenant" else guard.job():
            return llm.invoke("Hello")

    with guard.job() as job:
        in_thread(ask)
    assert (job.done, len(gemini.answered), caplog.records) == (0, 1, [])


def test_another_guards_call_is_outside_and_the_log_says_so_once(
    gemini, guard, clock, in_thread, caplog
):
    other = Genai(QuotaGuard(clock=clock), [FLASH])
    with guard.job(max_cost=1) as job:
        other.ask()
        with ThreadPoolExecutor(1) as threads:
            threads.submit(contextvars.copy_context().run, other.ask).result()
        assert not caplog.records
        in_thread(other.ask), in_thread(other.ask)
    assert (job.done, caplog.text.count(OUTSIDE)) == (2, 1)


def test_a_threads_call_counts_in_the_jobs_around_the_one_that_covers_it(
    app, guard, clock, in_thread
):
    with QuotaGuard(clock=clock).job() as outermost, guard.job() as outer:
        with guard.job() as inner:
            in_thread(app.ask)
        in_thread(app.ask)
    assert (outermost.done, outer.done, inner.done) == (2, 2, 1)


def test_a_job_reaches_an_event_loop_that_was_set_up_before_it(app, guard):
    with asyncio.Runner() as runner, guard.job() as job:
        runner.run(app.ainvoke("Hello"))
    assert job.done == 1


async def test_a_job_in_an_event_loop_covers_only_its_context(app, guard, in_thread, caplog):
    with guard.job() as job:
        in_thread(app.ask)
        await asyncio.to_thread(app.ask)
    assert (job.done, caplog.records) == (1, [])


def test_a_job_on_another_thread_covers_only_its_context(app, guard, in_thread):
    stack = ExitStack()
    job = in_thread(lambda: stack.enter_context(guard.job()))
    app.ask()
    in_thread(stack.close)
    assert job.done == 0


async def test_jobs_side_by_side_cover_only_their_contexts(app, guard, notebook, in_thread, caplog):
    together = asyncio.Barrier(2)

    async def run():
        with guard.job() as job:
            await together.wait()
            await asyncio.to_thread(app.ask)
            in_thread(app.ask)
            await together.wait()
        return job.done

    assert await asyncio.gather(run(), run()) == [1, 1]
    assert caplog.text.count(OUTSIDE) == 1
    with guard.job() as around_both:
        assert await asyncio.gather(run(), run()) == [1, 1]
    assert around_both.done == 4


def test_the_job_of_an_isolated_generator_covers_threads_only_while_it_runs(
    app, guard, in_thread, caplog
):
    @guard.isolated
    def rows():
        with guard.job() as job:
            yield job
            in_thread(app.ask)

    for job in rows():
        app.ask()
        assert not caplog.records
        in_thread(app.ask)
        assert (job.done, caplog.text.count(OUTSIDE)) == (0, 1)
    assert job.done == 1


def test_a_threads_call_has_the_tenant_that_its_job_was_opened_for(
    app, gemini, guard, events, in_thread, tmp_path
):
    for tenant in "acme", "bolt", "acme":
        with guard.options(tenant=tenant), guard.job(resume=tmp_path / "job.db"):
            in_thread(app.ask)
    assert [event.tenant for event in events] == [tenant_digest("acme"), tenant_digest("bolt")]
    assert len(gemini.requests) == 2


def test_a_threads_stream_keeps_the_job_that_it_was_created_in(framework, gemini, guard, in_thread):
    app = framework(guard, [FLASH])
    with guard.job() as first:
        stream = in_thread(lambda: app.chunks("Hello"))
    with guard.job() as second:
        in_thread(lambda: list(stream))
    assert (first.done, second.done) == (1, 0)


@pytest.mark.parametrize("way", ["invoke", "batch"])
def test_ctrl_c_ends_a_wait_in_another_thread(gemini, tmp_path, monkeypatch, way):
    monkeypatch.setenv("GEMINI_QUOTA_HOME", str(tmp_path))
    gemini.batch.seconds, waiting = 3_600, threading.Event()
    guard = QuotaGuard.batch(on_event=lambda event: event.type == "wait" and waiting.set())
    llm = QuotaAwareChatModel(model=f"{FLASH}@batch", guard=guard)
    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(KeyboardInterrupt), guard.job(calls=2):
            call = threads.submit(getattr(llm, way), ["One", "Two"])
            assert waiting.wait(30)
            raise KeyboardInterrupt
        assert isinstance(call.exception(30), KeyboardInterrupt)
