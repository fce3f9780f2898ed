"""A store for a fleet. Every host keeps the server's time."""

import math
import time
from typing import Any
from urllib.parse import urlsplit

from gemini_quota._runtime.extras import needs_extra
from gemini_quota._stores.codec import Records
from gemini_quota._stores.shared import TIMEOUT, Lifetimes, SharedStore

with needs_extra("redis", "A Redis store"):
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.exceptions import ConnectionError as Disconnected
    from redis.retry import Retry

# Version 0.1 scans for the first prefix, so the second must not begin with it.
_PREFIXES = ("gemini-quota:", "gemini-quota-counts:")
_SWAP = """
local found = {redis.call('GET', KEYS[1]) or '', redis.call('GET', KEYS[2]) or ''}
if found[1] == ARGV[1] and found[2] == ARGV[2] then
    for n = 1, 2 do
        if found[n] ~= ARGV[2 + n] then
            redis.call('SET', KEYS[n], ARGV[2 + n], 'EX', ARGV[4 + n])
        end
    end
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
        self._origin: float | None = None
        """The server's time when our monotonic clock was at zero."""
        parts = urlsplit(url)
        super().__init__(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    @property
    def skew(self) -> float:
        """Held against the monotonic clock, so that setting this host's time changes nothing."""
        return 0.0 if self._origin is None else self._origin + time.monotonic() - time.time()

    def _swap(self, pool: str, expected: Records, new: Records, lifetimes: Lifetimes) -> Records:
        keys, asked = [prefix + pool for prefix in _PREFIXES], time.monotonic()
        found, clock = self._script(keys, [*expected, *new, *map(math.ceil, lifetimes)])
        self._follow(clock, asked)
        return Records(*found)

    def _follow(self, clock: tuple[int, int], asked: float) -> None:
        told, server = time.monotonic(), int(clock[0]) + int(clock[1]) / 1e6
        origin = time.time() - told if self._origin is None else self._origin
        agrees = asked - _SKEW_TOLERANCE <= server - origin <= told + _SKEW_TOLERANCE
        self._origin = origin if agrees else server - (asked + told) / 2

    def _records(self) -> dict[str, Records]:
        asked = time.monotonic()
        self._follow(self._redis.time(), asked)
        pools = {
            key.decode().removeprefix(prefix)
            for prefix in _PREFIXES
            for key in self._redis.scan_iter(f"{prefix}*", count=1000)
        }
        columns: list[Any] = [
            self._redis.mget([p + pool for pool in pools]) if pools else [] for p in _PREFIXES
        ]
        rows = zip(pools, *columns, strict=True)
        return {pool: Records(state or b"", counts or b"") for pool, state, counts in rows}
