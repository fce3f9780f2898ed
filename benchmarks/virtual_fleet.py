"""Many workers in one process and in virtual time, on a real store.

Each worker has a store object, and so copies, queues and a name, of its own. What would block a
thread runs in a greenlet, so the workers' round trips overlap as those of real processes do, and
a run repeats exactly.
"""

import asyncio
import itertools
import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import redis
from greenlet import getcurrent, greenlet

from gemini_quota import QuotaGuard
from gemini_quota._ledger.account import HEARTBEAT
from gemini_quota._pool import heartbeat
from gemini_quota._stores import open_store
from gemini_quota._stores.redis import RedisStore


async def _blocking(work: Callable[[], Any]) -> Any:
    runner = greenlet(work)
    result = runner.switch()
    while not runner.dead:
        result = runner.switch(await result)
    return result


def _wait_for(coroutine: Callable[[], Any]) -> None:
    if parent := getcurrent().parent:
        parent.switch(coroutine())


class _Lock(asyncio.Lock):
    def __enter__(self) -> None:
        _wait_for(self.acquire)

    def __exit__(self, *exception: object) -> None:
        if getcurrent().parent:
            self.release()


class _DistantRedis(RedisStore):
    """It keeps the virtual time and not the server's."""

    def __init__(self, url: str, client: redis.Redis, round_trip: float) -> None:
        super().__init__(url)
        self._one_way = partial(_wait_for, lambda: asyncio.sleep(round_trip / 2))
        self._connect = lambda: SimpleNamespace(register_script=partial(self._distant, client))

    def _distant(self, client: redis.Redis, source: bytes) -> Any:
        script = client.register_script(source)

        def run(keys: list[str], arguments: list[Any]) -> Any:
            self._one_way()
            reply = script(keys, [*arguments[:2], math.inf, *arguments[3:]])
            self._one_way()
            return reply

        run.registered_client = client
        return run

    def _follow(self, *times: float) -> None:
        pass

    def _is_from_snapshot(self, state: object) -> bool:
        return False


class VirtualFleet:
    def __init__(self, url: str, round_trip: float = 0.01) -> None:
        self._url, self._round_trip, self._numbers = url, round_trip, itertools.count()
        self._tasks: set[asyncio.Future[Any]] = set()
        self.redis = redis.Redis.from_url(url) if url.startswith("redis") else None

    @contextmanager
    def installed(self) -> Iterator[None]:
        locks = SimpleNamespace(Lock=_Lock)
        changes = {
            "_call.drive.off_loop": lambda _, work: asyncio.shield(self._begin(work)),
            "_call.call.in_background": self._in_background,
            "_stores.shared.in_background": self._in_background,
            "_stores.store.threading": locks,
            "_call.call.threading": locks,
            "_pool.client.threading": locks,
            "_pool.model.threading": locks,
            "_pool.heartbeat.refresh": lambda: None,
            "_pool.heartbeat.records": set(),
            "_pool.leases._BUSY": math.inf,  # No worker here is busy enough for a lease.
            "_guard.open_store": self._open_store,
        }
        with ExitStack() as stack:
            for name, value in changes.items():
                stack.enter_context(patch(f"gemini_quota.{name}", value))
            yield

    def guard(self, **options: Any) -> QuotaGuard:
        """A new worker's guard."""
        return QuotaGuard(store=self._url, **options)

    async def with_heartbeats(self, *coroutines: Any) -> Any:
        work, dice, phases = asyncio.gather(*coroutines), random.Random(0), {}
        loop = asyncio.get_running_loop()
        while not work.done():
            for record in sorted(heartbeat.records, key=lambda r: (r.store.number, r._name)):
                phase = phases.setdefault(record.store, dice.uniform(0, HEARTBEAT))
                loop.call_later(phase, self._begin, record.read)
            await asyncio.wait([work], timeout=HEARTBEAT)
        await asyncio.gather(*self._tasks)
        return work.result()

    def _open_store(self, url: Any, clock: Any) -> Any:
        if url != self._url:
            return open_store(url, clock)
        if self.redis:
            store = _DistantRedis(url, self.redis, self._round_trip)
        else:
            store = type(file := open_store(url, clock))(file.path)
        store.number = next(self._numbers)
        return store

    def _begin(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        self._tasks.add(task := asyncio.ensure_future(_blocking(work)))
        task.add_done_callback(self._tasks.discard)
        return task

    def _in_background(self, blocks: bool, work: Callable[..., Any], *arguments: Any) -> None:
        self._begin(partial(work, *arguments))
