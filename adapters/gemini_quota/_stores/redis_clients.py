"""redis-py's client for a store's URL: a single server, one that Sentinel watches, or a cluster."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from gemini_quota._stores.shared import TIMEOUT

_SENTINEL_PORT, _REDIS_PORT = 26379, 6379


def connector(url: str) -> Callable[[], Any]:
    """Returns a function that makes a client. A malformed URL raises `ValueError` at once."""
    parts = urlsplit(url)
    scheme, _, layout = parts.scheme.partition("+")
    defaults: dict[str, Any] = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,  # It connects in fewer round trips.
    }
    if not layout:
        parse_url(url)  # type: ignore[no-untyped-call]
        return lambda: Redis.from_url(url, **defaults)

    user, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    port = _SENTINEL_PORT if layout == "sentinel" else _REDIS_PORT
    addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    nodes = [(address.hostname or "", address.port or port) for address in addresses]
    if not all(host for host, _ in nodes) or (layout == "sentinel" and not service):
        raise ValueError("A host or the service's name is missing.")
    options = defaults | parse_url(f"{scheme}://{user}{at}/{database}?{parts.query}")  # type: ignore[no-untyped-call]
    options["ssl"] = bool(options.pop("connection_class", None))
    if layout == "cluster":
        return lambda: RedisCluster(
            startup_nodes=[ClusterNode(*node) for node in nodes],  # type: ignore[no-untyped-call]
            require_full_coverage=False,
            **options,
        )

    def primary() -> Any:
        # Sentinels often have the primary's password, and as often none.
        logins = [options | {"db": 0}, options | {"db": 0, "username": None, "password": None}]
        watchers: Any = Sentinel([], **options)
        watchers.sentinels = [
            Redis(*node, **each) for node in nodes for each in logins[: 1 + bool(at)]
        ]
        return watchers.master_for(service)

    return primary
