"""What every store promises."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from gemini_quota import MemoryStore
from gemini_quota._ledger.state import Meter, PoolState
from gemini_quota._stores import sqlite
from gemini_quota._stores import store as copies
from gemini_quota._stores.redis import RedisStore
from gemini_quota._stores.sqlite import SqliteStore


@pytest.fixture(params=["memory", "sqlite", "redis"])
def connect(request, tmp_path):
    """Each call gives another process's view of the same store."""
    if request.param == "memory":
        store = MemoryStore()
        return lambda: store
    if request.param == "sqlite":
        return lambda: SqliteStore(tmp_path / "quota.db")
    url = request.getfixturevalue("redis_server").url
    return lambda: RedisStore(url)


def count(state, _):
    return replace(state, peak_pressure=state.peak_pressure + 1), state.peak_pressure


def read(store, pool):
    return store.update(pool, lambda state, _: (state, state))


def test_an_unknown_pool_is_empty_and_reading_it_stores_nothing(connect):
    assert read(connect(), "pool").peak_pressure == 0
    assert connect().snapshot() == {}


def test_a_change_is_seen_by_everybody(connect):
    ours, theirs = connect(), connect()
    read(theirs, "pool")
    ours.update("pool", count)
    assert read(theirs, "pool").peak_pressure == 1


def test_updates_are_atomic(connect):
    stores = [connect(), connect(), connect()]
    with ThreadPoolExecutor(6) as threads:
        seen = threads.map(lambda n: stores[n % 3].update("pool", count), range(120))
    assert sorted(seen) == list(range(120))


def test_pools_are_apart_and_their_names_stay_text(connect):
    names = ["a", "a*", "'; DROP TABLE gemini_quota; --", "项目 1"]
    for name in names:
        connect().update(name, count)
    connect().update("a*", count)
    assert {name: state.peak_pressure for name, state in connect().snapshot().items()} == {
        n: 1 + (n == "a*") for n in names
    }


@pytest.mark.parametrize("connect", ["memory", "sqlite"], indirect=True)
def test_state_expires_by_itself(connect, monkeypatch):
    monkeypatch.setattr(copies, "LIFETIME", -1)
    monkeypatch.setattr(sqlite, "LIFETIME", -1)
    connect().update("old", count)
    connect().update("new", lambda *_: (PoolState({"model": Meter()}), None))
    assert "old" not in connect().snapshot()


def test_redis_is_told_when_a_record_expires(redis_server):
    RedisStore(redis_server.url).update("pool", count)
    lifetimes = [redis_server.client.ttl(key) for key in redis_server.client.scan_iter()]
    assert lifetimes == [pytest.approx(32 * 86_400, abs=60)] * 3


@pytest.mark.parametrize("connect", ["memory", "sqlite"], indirect=True)
def test_the_number_of_pools_is_bounded(connect, monkeypatch):
    monkeypatch.setattr(copies, "MOST_RECORDS", 5)
    monkeypatch.setattr(sqlite, "MOST_RECORDS", 5)
    store = connect()
    for pool in range(20):
        store.update(str(pool), count)
    assert store.snapshot().keys() == {"15", "16", "17", "18", "19"}
