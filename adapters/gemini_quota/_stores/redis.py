"""A store for a fleet. Every host keeps the server's time."""

import math
import time
from typing import Any
from urllib.parse import urlsplit

from gemini_quota._runtime.extras import needs_extra
from gemini_quota._stores.shared import TIMEOUT, SharedStore

with needs_extra("redis", "A Redis store"):
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.exceptions import ConnectionError as Disconnected
    from redis.retry import Retry

_PREFIX = "gemini-quota:"
_SWAP = """
local found = redis.call('GET', KEYS[1]) or ''
if found == ARGV[1] and found ~= ARGV[2] then
    redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
end
return {found, redis.call('TIME')}
"""
# Following every flicker of the round trip would make the ledger's time run backwards.
_SKEW_TOLERANCE = 0.05


class RedisStore(SharedStore):
    def __init__(self, url: str) -> None:
        self._redis: Any = Redis.from_url(
            url,
            socket_timeout=TIMEOUT,
            socket_connect_timeout=TIMEOUT,
            # Once, for a connection that the server closed while it was idle.
            retry=Retry(NoBackoff(), 1, supported_errors=(Disconnected,)),
        )
        self._script = self._redis.register_script(_SWAP)
        parts = urlsplit(url)
        super().__init__(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    def _swap(self, pool: str, expected: bytes, new: bytes, lifetime: float) -> bytes:
        asked = time.time()
        found, clock = self._script([_PREFIX + pool], [expected, new, math.ceil(lifetime)])
        self._follow(clock, asked)
        return bytes(found)

    def _follow(self, clock: tuple[int, int], asked: float) -> None:
        told = time.time()
        server = int(clock[0]) + int(clock[1]) / 1e6
        if not asked - _SKEW_TOLERANCE <= server - self.skew <= told + _SKEW_TOLERANCE:
            self.skew = server - (asked + told) / 2

    def _records(self) -> dict[str, bytes]:
        asked = time.time()
        self._follow(self._redis.time(), asked)
        keys = list(self._redis.scan_iter(f"{_PREFIX}*", count=1000))
        records = zip(keys, self._redis.mget(keys) if keys else [], strict=True)
        return {key.decode().removeprefix(_PREFIX): stored for key, stored in records if stored}

    def _delete(self, pools: list[str]) -> None:
        if pools:
            self._redis.delete(*(_PREFIX + pool for pool in pools))

    def _disconnect(self) -> None:
        self._redis.connection_pool.disconnect()
