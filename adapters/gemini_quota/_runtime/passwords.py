"""Keeping a Redis password out of pickles. A worker takes it from its own environment."""

import os
from urllib.parse import parse_qsl, urlencode, urlsplit

_REDIS_PORT = 6379


def without_password(url: str) -> str:
    """Remove the passwords that redis-py reads from a URL: its user's and any in its query."""
    parts = urlsplit(url)
    query = parse_qsl(parts.query)
    public = [(name, value) for name, value in query if not name.endswith("password")]
    if url.startswith("sqlite:") or (not parts.password and public == query):
        return url
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return f"{address}?{urlencode(public)}" if public else address


def with_password(url: str, variable: str) -> str:
    """Return the environment's URL for the same database as `url`, which lost its password."""
    own = os.environ.get(variable, "").strip()
    if own == without_password(own) or _database(own) != _database(url):
        raise ValueError(
            f"A pickled QuotaGuard holds no password. Set {variable} in this process to the URL "
            f"of the same store, {url}, with its password."
        )
    return own


def _database(url: str) -> tuple[object, ...]:
    parts = urlsplit(url)
    path, number = parts.path.strip("/"), dict(parse_qsl(parts.query)).get("db")
    socket, number = (path, number) if parts.scheme == "unix" else ("", number or path)
    hosts = (urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(","))
    return {(host.hostname, host.port or _REDIS_PORT) for host in hosts}, socket, number or "0"
