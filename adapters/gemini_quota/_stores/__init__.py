"""Where the ledger lives: this process's memory, a SQLite file or a Redis server."""

import functools
import os
import re
from pathlib import Path

from gemini_quota._report.log import logger
from gemini_quota._runtime.clock import WALL_CLOCK, Clock
from gemini_quota._stores.home import state_directory
from gemini_quota._stores.store import MemoryStore, Store

ENVIRONMENT_VARIABLE = "GEMINI_QUOTA_STORE"


def open_store(store: str | MemoryStore | None, clock: Clock) -> Store | None:
    """The store that the user has named, or `None` for the default. Nothing connects yet."""
    if isinstance(store, MemoryStore):
        return store
    if store is None and not (store := os.environ.get(ENVIRONMENT_VARIABLE, "").strip()):
        # The times of a test's clock must not reach the file.
        return None if clock is WALL_CLOCK else _process_memory(clock)
    if store == "memory://":
        return _process_memory(clock)
    scheme, _, rest = store.partition("://") if isinstance(store, str) else ("", "", "")
    if scheme == "sqlite" and rest.startswith("/") and rest[1:] not in ("", ":memory:"):
        return _sqlite(Path(rest[1:]).expanduser().absolute())
    if re.fullmatch(r"unix|(redis|valkey)s?(\+sentinel|\+cluster)?", scheme):
        return _redis(f"{scheme.replace('valkey', 'redis')}://{rest}")
    # The value is not echoed: it may hold a password.
    raise ValueError(
        f"The store (store= or ${ENVIRONMENT_VARIABLE}) must be 'sqlite:///relative/path.db', "
        "'sqlite:////absolute/path.db', 'redis://host:port/0', 'memory://' or a MemoryStore()."
    )


def default_store(*, required: bool = False) -> Store:
    """The file in the user's state directory, or memory if that cannot be written.

    It is looked up for each call, because the simulator points the directory elsewhere.
    """
    store, fault = _default_file(state_directory())
    if fault and required:
        raise OSError(
            f"A budget needs a ledger that outlives this process, but {fault}. Name a place that "
            'can be written, as in store="sqlite:////var/lib/app/quota.db", or a Redis server.'
        )
    return store


@functools.cache
def _default_file(directory: Path) -> tuple[Store, str | None]:
    from gemini_quota._stores.sqlite import SqliteStore

    store = SqliteStore(directory / "ledger.db")
    store.is_default = True
    if error := store.fault() and store.fault():  # The first try sets a damaged file aside.
        fault = f"{store.path} cannot be written ({error})"
        logger.warning("Limits are kept in this process's memory only, because %s.", fault)
        return _process_memory(WALL_CLOCK), fault
    return store, None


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
            "The Redis URL is malformed. Write 'redis://:password@host:6379/0', "
            "'redis+sentinel://a:26379,b:26379/service' or 'redis+cluster://a:6379,b:6379'."
        ) from None
