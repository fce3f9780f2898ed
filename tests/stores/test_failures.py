"""A store in trouble never fails a call."""

import asyncio
import logging
import signal
import sqlite3
import threading
import time

import pytest

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, Limits, QuotaGuard
from gemini_quota._ledger.state import PoolState
from gemini_quota._pool import heartbeat
from gemini_quota._runtime.clock import WALL_CLOCK
from gemini_quota._stores import open_store, shared
from gemini_quota.testing import Failure, Quota
from tests.frameworks import LangChain
from tests.names import FLASH, PRO, wire
from tests.stores.processes import as_another_process


def store_warnings(caplog, url):
    """A thread that an earlier test has left behind may still warn of that test's store."""
    address = url.partition("://")[2].rpartition("@")[2].lstrip("/")
    warnings = [r.getMessage() for r in caplog.records if r.levelno >= logging.WARNING]
    return [each for each in warnings if address in each or "stored record" in each]


@pytest.fixture
def goes_on_alone(gemini, clock, caplog):
    def check(url):
        gemini.script(Failure("daily_quota"))
        LangChain(QuotaGuard(store=url, clock=clock)).ask_all("abc", 1)
        assert wire(gemini) == [(PRO, "daily_quota")] + [(FLASH, None)] * 3
        (warning,) = store_warnings(caplog, url)
        return warning

    return check


def test_redis_that_is_not_there(redis_server, goes_on_alone):
    redis_server.kill()
    warning = goes_on_alone(redis_server.url.replace("://", "://:hunter2@"))
    assert "hunter2" not in warning


def test_redis_that_hangs(redis_server, goes_on_alone):
    redis_server.process.send_signal(signal.SIGSTOP)
    assert "Timeout" in goes_on_alone(redis_server.url)


def test_a_file_that_is_not_a_database_is_left_as_it_is(tmp_path, goes_on_alone):
    path = tmp_path / "notes.txt"
    path.write_text("Not a database. " * 100)
    assert "not a database" in goes_on_alone(f"sqlite:///{path}")
    assert path.read_text() == "Not a database. " * 100


def test_a_database_that_is_locked(tmp_path, goes_on_alone):
    other = sqlite3.connect(tmp_path / "quota.db", isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    assert "locked" in goes_on_alone(f"sqlite:///{tmp_path}/quota.db")
    other.close()


@pytest.mark.parametrize("record", [b"\xff\xfe", b"[]", b'{"format": 1, "state": {"models": 3}}'])
def test_a_damaged_record_is_written_over(redis_server, gemini, clock, caplog, record):
    redis_server.client.set("gemini-quota:prod", record)
    LangChain(QuotaGuard(store=redis_server.url, pool="prod", clock=clock)).ask_all("ab", 1)
    assert redis_server.client.hget("gemini-quota:prod", "format") == b"3"
    assert len(store_warnings(caplog, redis_server.url)) == 1


def test_a_record_of_a_newer_format_is_left_alone(redis_server, gemini, clock, caplog):
    redis_server.client.set("gemini-quota:prod", b'{"format": 99}')
    gemini.script(Failure("daily_quota"))
    LangChain(QuotaGuard(store=redis_server.url, pool="prod", clock=clock)).ask()
    assert redis_server.client.get("gemini-quota:prod") == b'{"format": 99}'
    assert "upgrade" in store_warnings(caplog, redis_server.url)[0]


def test_a_newer_hash_is_left_alone(redis_server, gemini, clock, caplog):
    record = {b"format": b"99", b"version": b"1", b'["anything"]': b"1"}
    redis_server.client.hset("gemini-quota:prod", mapping=record)
    LangChain(QuotaGuard(store=redis_server.url, pool="prod", clock=clock)).ask()
    assert redis_server.client.hgetall("gemini-quota:prod") == record
    assert "upgrade" in store_warnings(caplog, redis_server.url)[0]


def test_killing_redis_in_mid_run_loses_no_answer_and_it_is_used_again_when_back(
    redis_server, gemini, clock, caplog, monkeypatch
):
    monkeypatch.setattr(shared, "_PAUSE_FACTOR", 0)
    gemini.quotas[FLASH] = Quota(rpm=10)
    gemini.reply = lambda _: redis_server.kill() if len(gemini.answered) == 14 else None
    app = LangChain(QuotaGuard(store=redis_server.url, clock=clock), [FLASH])
    app.ask_all(map(str, range(30)), 4)
    assert len(gemini.answered) == 30
    assert len(gemini.refused) <= 7
    assert len(store_warnings(caplog, redis_server.url)) == 1
    redis_server.start()
    gemini.script(Failure("rate_limit", retry_after=1))
    app.ask()
    assert redis_server.client.keys("gemini-quota:*")


async def test_a_slow_store_does_not_block_the_event_loop(redis_server, gemini, clock, caplog):
    app = LangChain(QuotaGuard(store=redis_server.url, clock=clock))
    redis_server.process.send_signal(signal.SIGSTOP)
    await app.aask()
    (timed_out,) = [record for record in caplog.records if "Timeout" in record.getMessage()]
    assert timed_out.thread != threading.get_ident()


async def test_a_call_cancelled_while_the_store_is_slow_holds_nothing(redis_server, gemini, clock):
    limits = {PRO: Limits(rpm=1)}
    app = LangChain(QuotaGuard(store=redis_server.url, clock=clock, limits=limits), [PRO])
    redis_server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(app.aask(), 0.3)
    redis_server.process.send_signal(signal.SIGCONT)
    await asyncio.sleep(2)
    assert (await app.aask())["waited"] == 0


def test_status_says_that_the_store_is_down(redis_server):
    redis_server.kill()
    with pytest.raises(ConnectionError, match="cannot be used"):
        QuotaGuard(store=redis_server.url).status()


def test_spending_that_an_old_snapshot_lacks_is_restored(redis_server, gemini, monkeypatch):
    monkeypatch.setattr(heartbeat, "refresh", lambda: None)  # The new worker is to come first.

    def worker():
        url = as_another_process(redis_server.url)
        guard = QuotaGuard(store=url, pool="prod", budget=Budget(day=50))
        return guard, bare_guard.build([PRO], guard, gemini)

    guard, old = worker()
    old.call("Hello")
    redis_server.client.save()
    old.call("Hello")
    time.sleep(3)  # A snapshot is known by being older than the server's start.
    redis_server.kill()
    redis_server.start()
    _, new = worker()
    for _ in range(3):
        new.call("Hello")
    old.call("Hello")
    assert guard.status()[0].pool_cost_today == pytest.approx(gemini.bill)


def test_a_name_that_is_a_subclass_of_str_is_stored(url, caplog):
    name = type("UnrecognizedStr", (str,), {})("gemini-next")
    store = open_store(url, WALL_CLOCK)
    store.update("pool", lambda *_: (PoolState(versions={name: name}), None))
    assert (store.snapshot()["pool"].versions, store_warnings(caplog, url)) == ({name: name}, [])
