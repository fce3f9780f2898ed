"""Redis as it is really run: with failovers, Sentinel, a cluster, pauses and lost replies."""

import pickle
import signal
import socket
import threading
import time
from contextlib import suppress

import pytest
from redis import RedisError

from benchmarks.contenders import bare_guard
from gemini_quota import Budget, QuotaGuard
from gemini_quota._guard import policy_of
from gemini_quota._pool import heartbeat
from gemini_quota.testing import FakeGemini
from tests.names import PRO
from tests.stores.processes import as_another_process

BUDGETS = {"budget": Budget(day=500), "tenant_budget": Budget(day=50)}


def eventually(condition):
    for _ in range(600):
        with suppress(RedisError, ConnectionError, LookupError):
            if condition():
                return
        time.sleep(0.05)
    assert condition()


class Workers:
    """Two workers with budgets, which serve one tenant."""

    def __init__(self, url):
        self.url, self.gemini = url, FakeGemini()
        self._guards = [
            QuotaGuard(store=as_another_process(url), pool="p", **BUDGETS) for _ in "ab"
        ]
        self.call()
        heartbeat.refresh()
        time.sleep(2.1)  # A process has its share in an outage once the others have heard of it.
        self.call()

    def call(self):
        for guard in self._guards:
            with guard.options(tenant="acme"):
                bare_guard.build([PRO], guard, self.gemini).call("Hello")

    def assert_ledger_becomes_the_bill(self, url=None):
        def agrees():
            guard = QuotaGuard(store=as_another_process(url or self.url), pool="p")
            status = guard.status(tenant="acme")[0]
            spent = status.pool_cost_today, status.tenant_cost_today
            return spent == pytest.approx([self.gemini.bill] * 2, abs=1e-5)

        eventually(agrees)


class Address:
    """A name for a server, which can be moved as in DNS. Open connections stay where they are."""

    def __init__(self, port):
        self.port, self.loses_reply = port, lambda: False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self.port))
                for ends in (client, server), (server, client):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with suppress(OSError), source:
            while (data := source.recv(2**16)) and not (
                b",true,false," in data and self.loses_reply()
            ):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def address(redis_server):
    yield (address := Address(redis_server.port))
    address.close()


def replica_of(primary, start_redis, *settings):
    primary.client.config_set("repl-diskless-sync-delay", 0)
    replica = start_redis(f"replicaof 127.0.0.1 {primary.port}", *settings)
    eventually(lambda: replica.client.info()["master_link_status"] == "up")
    return replica


def test_workers_follow_an_address_whose_server_was_demoted(redis_server, start_redis, address):
    replica, workers = replica_of(redis_server, start_redis), Workers(address.url)
    replica.client.replicaof("NO", "ONE")
    workers.call()  # The new primary never hears of these.
    redis_server.client.replicaof("127.0.0.1", replica.port)
    workers.call()
    address.port = replica.port
    workers.call()
    workers.assert_ledger_becomes_the_bill(replica.url)


def test_workers_follow_a_failover_by_sentinel(redis_server, start_redis):
    replica = replica_of(redis_server, start_redis)
    watch = f"sentinel monitor main 127.0.0.1 {redis_server.port} 1"
    sentinel = start_redis(watch, "sentinel down-after-milliseconds main 1000", sentinel=True)
    (gone := start_redis()).kill()
    workers = Workers(f"redis+sentinel://127.0.0.1:{gone.port},127.0.0.1:{sentinel.port}/main")
    eventually(lambda: sentinel.client.sentinel_slaves("main"))
    redis_server.kill()
    workers.call()
    eventually(lambda: replica.client.info()["role"] == "master")
    workers.call()
    workers.assert_ledger_becomes_the_bill(replica.url)


@pytest.mark.parametrize("sentinel_settings", [[], ["requirepass secret"]])
def test_a_sentinel_may_or_may_not_have_the_password(start_redis, sentinel_settings):
    primary = start_redis("requirepass secret")
    watch = f"sentinel monitor main 127.0.0.1 {primary.port} 1", "sentinel auth-pass main secret"
    sentinel = start_redis(*watch, *sentinel_settings, sentinel=True)
    guard = QuotaGuard(store=f"redis+sentinel://:secret@127.0.0.1:{sentinel.port}/main/3", pool="p")
    guard.charge(2)
    direct = QuotaGuard(store=f"redis://:secret@127.0.0.1:{primary.port}/3")
    assert policy_of(direct).store.snapshot().keys() == {"p"}
    assert b"secret" not in pickle.dumps(guard)


def test_a_service_that_the_sentinels_do_not_know_is_named(start_redis):
    sentinel = start_redis(sentinel=True)
    with pytest.raises(ConnectionError, match=r"No master found for 'mian'\.$"):
        QuotaGuard(store=f"redis+sentinel://:secret@127.0.0.1:{sentinel.port}/mian").status()


def test_a_cluster_holds_the_ledger_through_a_failover(start_redis):
    def node():
        with socket.create_server(("127.0.0.1", 0)) as free:
            bus = free.getsockname()[1]
        server = start_redis(
            "cluster-enabled yes", f"cluster-port {bus}", "repl-diskless-sync-delay 0"
        )
        server.bus, server.cluster = bus, lambda *a: server.client.execute_command("cluster", *a)
        return server

    one, other, replica = nodes = [node() for _ in range(3)]
    one.cluster("addslotsrange", 0, 8_000)
    other.cluster("addslotsrange", 8_001, 16_383)
    for each in other, replica:
        one.cluster("meet", "127.0.0.1", each.port, each.bus)
    eventually(lambda: all(b"cluster_state:ok" in each.cluster("info") for each in nodes))
    workers = Workers(f"redis+cluster://127.0.0.1:{one.port},127.0.0.1:{other.port}")
    primary = one if one.client.keys("gemini-quota:{p}") else other
    replica.cluster("replicate", primary.cluster("myid"))
    eventually(lambda: replica.client.info()["master_link_status"] == "up")
    primary.kill()
    workers.call()
    replica.cluster("failover", "takeover")
    workers.call()
    workers.assert_ledger_becomes_the_bill()


def test_a_pause_loses_no_call_and_counts_nothing_twice(redis_server):
    workers = Workers(redis_server.url)
    redis_server.process.send_signal(signal.SIGSTOP)
    workers.call()
    redis_server.process.send_signal(signal.SIGCONT)
    workers.assert_ledger_becomes_the_bill()


def test_edits_whose_reply_was_lost_count_once(address):
    workers, replies = Workers(address.url), iter(range(10**6))
    address.loses_reply = lambda: next(replies) % 5 == 0
    for _ in range(10):
        workers.call()
    address.loses_reply = lambda: False
    assert next(replies) > 50
    workers.assert_ledger_becomes_the_bill()


@pytest.mark.parametrize(
    "key", ["p", "@journal p", "@receipts p", "@tenant *", "@journal @tenant *"]
)
def test_any_one_key_may_be_evicted(redis_server, key):
    workers = Workers(redis_server.url)
    assert redis_server.client.delete(*redis_server.client.keys(f"gemini-quota:{key}"))
    workers.call()
    workers.assert_ledger_becomes_the_bill()


def test_a_damaged_field_is_restored_from_a_workers_copy(redis_server, caplog):
    workers = Workers(redis_server.url)
    redis_server.client.hset("gemini-quota:p", '["account","budgets"]', "{not json")
    workers.assert_ledger_becomes_the_bill()
    assert "damaged" in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "redis+sentinel://:hunter2@a:26379",
        "redis+sentinel://:hunter2@a:port/main",
        "redis+cluster://:hunter2@a:6379,,b",
        "redis+ring://:hunter2@a",
    ],
)
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(ValueError, match="redis://") as error:
        QuotaGuard(store=url)
    assert "hunter2" not in str(error.value)
