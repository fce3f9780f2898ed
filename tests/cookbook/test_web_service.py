"""The web recipe as a service for several tenants."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path

import httpx
import pytest

from gemini_quota import Kind, QuotaError, QuotaGuard
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis
from gemini_quota.testing import Failure, FakeGemini, Reply
from tests.cookbook.recipes import COOKBOOK

HERE = Path(__file__).parent


@pytest.fixture
def gemini(clean_environment):
    """On real time, as the server is."""
    with FakeGemini() as gemini:
        yield gemini


@pytest.fixture
def recipe(monkeypatch, workdir):
    monkeypatch.syspath_prepend(COOKBOOK)
    monkeypatch.chdir(workdir)
    return import_module("web_endpoint")


@pytest.fixture
def workers(gemini, workdir, tmp_path):
    """Runs uvicorn with two workers, and gives a client that stays connected to each."""
    (other_hosts := tmp_path / "other_hosts.log").touch()
    paths = [
        COOKBOOK,
        HERE,
        HERE.parent / "child_process",
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    variables = {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "OTHER_HOSTS_LOG": str(other_hosts),
    }
    with ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        options = f"--factory --workers 2 --fd {fd} --log-level warning --timeout-keep-alive 600"
        options += " --timeout-worker-healthcheck 120"
        server = subprocess.Popen(
            [sys.executable, "-m", "uvicorn", "two_workers:create_app", *options.split()],
            cwd=workdir,
            env=os.environ | variables,
            pass_fds=[fd],
            stderr=stack.enter_context((tmp_path / "server.log").open("w")),
        )
        stack.enter_context(server)
        stack.callback(server.terminate)
        clients, limits = {}, httpx.Limits(max_connections=1, keepalive_expiry=None)
        while len(clients) < 2:
            client = httpx.Client(base_url=url, limits=limits, timeout=120, trust_env=False)
            if clients.setdefault(client.get("/").headers["x-worker"], client) is client:
                stack.callback(client.close)
            else:
                client.close()
        yield list(clients.values())
    assert "Traceback" not in (tmp_path / "server.log").read_text()
    assert other_hosts.read_text() == ""


def ask(client, tenant, text="Hello"):
    headers = {"Authorization": f"Bearer {tenant}-token"}
    return client.post("/ask", json={"text": text}, headers=headers)


def events_of(response):
    return [json.loads(line.removeprefix("data: ")) for line in response.text.split("\n\n")[:-1]]


def text_of(response):
    return "".join(event.get("text", "") for event in events_of(response))


def test_two_workers_share_each_tenants_budget_and_googles_refusals(gemini, workers, workdir):
    one, other = workers
    gemini.reply = lambda request: Reply(
        request.text, thinking_tokens=40_000 if request.text == "Dear" else 0
    )
    assert ask(one, "nobody").status_code == 401

    # Two tenants' streams are open at the same time, and one of them uses up its plan.
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(ask, workers, ["trial", "acme"], ["Dear", "Cheap"]))
    assert list(map(text_of, answers)) == ["Dear", "Cheap"]
    assert len({answer.headers["x-worker"] for answer in answers}) == 2

    for worker in other, one:
        refused = ask(worker, "trial")
        assert (refused.status_code, refused.json()) == (
            429,
            {"detail": "Your plan's budget is used up."},
        )
        assert 0 < int(refused.headers["Retry-After"]) <= 25 * 3600
        assert text_of(ask(worker, "acme")) == "Hello"
    assert len(gemini.requests) == 4

    guard = QuotaGuard(store=f"sqlite:///{workdir}/quota.db")
    assert guard.status()
    assert not any(b"acme" in file.read_bytes() for file in workdir.iterdir())

    # One worker learns that both models' days are spent, and the other sends nothing.
    gemini.outage(None, kind="daily_quota")
    for worker in one, other:
        refused = ask(worker, "acme")
        assert (refused.status_code, refused.json()) == (503, {"detail": "Busy. Try again later."})
        assert int(refused.headers["Retry-After"]) > 0
    assert len(gemini.refused) == 2


def test_stream_that_breaks_ends_with_an_error_event(gemini, recipe):
    async def post():
        transport = httpx.ASGITransport(recipe.create_app())
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            return await ask(client, "acme")

    gemini.script(Reply("Hi", then=Failure("overloaded")))
    response = asyncio.run(post())

    assert (response.status_code, text_of(response)) == (200, "Hi")
    assert (
        events_of(response)[-1].items()
        >= {"status": 503, "error": "Busy. Try again later."}.items()
    )


@pytest.mark.parametrize(
    ("diagnosis", "status"),
    [
        (Case.TENANT_DAY.diagnosis, 429),
        (Case.TENANT_TEN_MINUTES.diagnosis, 429),
        (Case.BUDGET_MONTH.diagnosis, 503),
        (Case.DEADLINE.diagnosis, 504),
        (Diagnosis(Kind.SPEND_RATE), 429),
        (Diagnosis(Kind.BILLING), 503),
    ],
)
def test_status_and_retry_after_are_those_of_the_manuals_table(recipe, diagnosis, status):
    soon = datetime.now(UTC) + timedelta(seconds=100)
    known, unknown = (
        recipe.refusal_for(QuotaError("pool-17", diagnosis=diagnosis, retry_at=at))
        for at in (soon, None)
    )
    assert (known.status, unknown.status, unknown.retry_after) == (status, status, None)
    assert 90 < known.retry_after <= 100
    assert "pool-17" not in known.error
