"""A store for a fleet. Every host keeps the server's time."""

import math
import time
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from gemini_quota._ledger.outage import GRACE
from gemini_quota._runtime.extras import needs_extra
from gemini_quota._stores.shared import TIMEOUT, SharedStore

with needs_extra("redis", "A Redis store"):
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.exceptions import ConnectionError as Disconnected
    from redis.exceptions import ResponseError
    from redis.retry import Retry

_PREFIX, _COUNTS_PREFIX = "gemini-quota:", "gemini-quota-counts:"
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
        self._origin: float | None = None
        """The server's time when our monotonic clock was at zero."""
        parts = urlsplit(url)
        super().__init__(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    @property
    def skew(self) -> float:
        # The monotonic clock is the reference, so that setting this host's time changes nothing.
        return 0.0 if self._origin is None else self._origin + time.monotonic() - time.time()

    def _swap(self, name: str, expected: bytes, new: bytes, lifetime: float) -> bytes:
        asked = time.monotonic()
        found, clock = self._script([_PREFIX + name], [expected, new, math.ceil(lifetime)])
        self._follow(clock, asked)
        return bytes(found)

    def _counts(self, name: str) -> bytes:
        return self._redis.get(_COUNTS_PREFIX + name) or b""

    def _has_just_restarted(self) -> bool:
        with suppress(ResponseError):  # Some hosted servers do not allow INFO.
            return bool(self._redis.info("server")["uptime_in_seconds"] < GRACE)
        return False

    def _names(self) -> set[str]:
        return {
            key.decode().removeprefix(prefix)
            for prefix in (_PREFIX, _COUNTS_PREFIX)
            for key in self._redis.scan_iter(f"{prefix}*", count=1000)
        }

    def _follow(self, clock: tuple[int, int], asked: float) -> None:
        told, server = time.monotonic(), int(clock[0]) + int(clock[1]) / 1e6
        origin = time.time() - told if self._origin is None else self._origin
        agrees = asked - _SKEW_TOLERANCE <= server - origin <= told + _SKEW_TOLERANCE
        self._origin = origin if agrees else server - (asked + told) / 2
