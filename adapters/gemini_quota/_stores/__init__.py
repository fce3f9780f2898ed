"""Where the ledger lives: this process's memory, a SQLite file or a Redis server."""

import functools
import os
from pathlib import Path

from gemini_quota._runtime.clock import Clock
from gemini_quota._stores.memory import MemoryStore
from gemini_quota._stores.store import Store

ENVIRONMENT_VARIABLE = "GEMINI_QUOTA_STORE"


def open_store(store: str | MemoryStore | None, clock: Clock) -> Store:
    """Guards that name the same store get the same object. Nothing connects yet."""
    if isinstance(store, MemoryStore):
        return store
    if store is None:
        store = os.environ.get(ENVIRONMENT_VARIABLE, "").strip() or "memory://"
    if store == "memory://":
        return _process_memory(clock)
    scheme, _, rest = store.partition("://") if isinstance(store, str) else ("", "", "")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return _sqlite(Path(rest[1:]).expanduser().absolute())
    if scheme in ("redis", "rediss", "unix", "valkey", "valkeys"):
        return _redis(f"{scheme.replace('valkey', 'redis')}://{rest}")
    # The value is not echoed: it may hold a password.
    raise ValueError(
        f"The store (store= or ${ENVIRONMENT_VARIABLE}) must be 'sqlite:///relative/path.db', "
        "'sqlite:////absolute/path.db', 'redis://host:port/0' or a MemoryStore()."
    )


@functools.lru_cache(maxsize=64)
def _process_memory(clock: Clock) -> Store:
    """One for each clock, because their times cannot be compared."""
    return MemoryStore()


@functools.cache
def _sqlite(path: Path) -> Store:
    from gemini_quota._stores.sqlite import SqliteStore

    return SqliteStore(path)


@functools.cache
def _redis(url: str) -> Store:
    from gemini_quota._stores.redis import RedisStore

    try:
        return RedisStore(url)
    except ValueError:
        # Its message may quote a part of the password.
        raise ValueError(
            "The Redis URL is malformed. Write 'redis://:password@host:6379/0'."
        ) from None
