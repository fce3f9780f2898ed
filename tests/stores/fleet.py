import sqlite3
from contextlib import closing

from gemini_quota._guard import policy_of
from gemini_quota._pool import heartbeat
from gemini_quota._stores.redis import RedisStore
from gemini_quota._stores.sqlite import SqliteStore
from tests.names import PRO


class Fleet:
    """Workers on one store, in virtual time, and what can go wrong with them."""

    def __init__(self, project, workers, url, monkeypatch):
        self.project, self._workers, self._url = project, workers, url
        self.dead, self.down = set(), False
        for kind, name in (SqliteStore, "_connect"), (RedisStore, "_connected"):
            monkeypatch.setattr(kind, name, self._unless_down(getattr(kind, name)))
        monkeypatch.setattr("gemini_quota._stores.shared._QUICK_FAILURE", 0)

    def _unless_down(self, connect):
        def connect_if_up(store):
            if self.down or store in self.dead:
                raise OSError("no route to the store")
            return connect(store)

        return connect_if_up

    def worker(self, models=(PRO,), **options):
        guard = self._workers.guard(**options)
        return self.project.client(models, make=lambda **_: guard), policy_of(guard).store

    def kill(self, store):
        """Nothing that this worker writes from now on reaches the store."""
        self.dead.add(store)
        heartbeat.records -= {record for record in heartbeat.records if record.store is store}

    def empty(self, records="*"):
        if redis := self._workers.redis:
            for key in redis.keys(f"gemini-quota:{records}"):
                redis.delete(key)
        else:
            with closing(sqlite3.connect(self._url.removeprefix("sqlite:///"))) as db, db:
                db.execute("DELETE FROM gemini_quota WHERE pool GLOB ?", [records])

    def run(self, *coroutines):
        return self.project.run(self._workers.with_heartbeats(*coroutines))

    def pools(self):
        async def in_virtual_time():
            return list(self.worker()[1].snapshot().values())

        return self.run(in_virtual_time())[0]

    def spent(self, tenant=None):
        statuses = self.project.status(tenant, store=self._url)
        return sum(s.cost_today if tenant else s.pool_cost_today for s in statuses[:1])
