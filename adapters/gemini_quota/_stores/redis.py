"""A store for a fleet, in which an update costs the same however many processes there are.

A record is a hash of `fields`. Its *journal* says in which version each field last changed, so a
process reads only what is new to it. A process decides on the state that it saw last and sends its
edits, and the reply holds what others had changed just before. It then decides again, on that true
state. As a rule the decision stands. If not, it sends the difference, which gives back room that it
should not have taken. So whoever adds first has the room, and nobody waits for a turn to write.

*Receipts* tell a process whose reply was lost whether its edits were applied. Every host keeps the
server's time.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

from msgspec import json
from msgspec.structs import replace

from gemini_quota._ledger.outage import GRACE
from gemini_quota._ledger.state import NEW_POOL, PoolState
from gemini_quota._runtime.extras import needs_extra
from gemini_quota._stores.codec import FORMAT, decode, to_json, warn_of_damage
from gemini_quota._stores.fields import Edits, Path, edits, remaining, with_fields
from gemini_quota._stores.shared import TIMEOUT, SharedStore
from gemini_quota._stores.store import JOURNAL, LIFETIME, RECEIPTS, Change, Copy, T, is_pool

with needs_extra("redis", "A Redis store"):
    from redis.exceptions import ConnectionError as Disconnected
    from redis.exceptions import ReadOnlyError, ResponseError

    from gemini_quota._stores.redis_clients import connector

_PREFIX, _COUNTS_PREFIX = "gemini-quota:", "gemini-quota-counts:"
_SCRIPT = files(__package__).joinpath("redis.lua").read_bytes()
_OPEN_BOOK = "account", "open_book"
# Following every flicker of the round trip would make the ledger's time run backwards.
_SKEW_TOLERANCE = 0.05
_STALE = 3 * TIMEOUT
"""For this long an update keeps its time, so that deciding again gives the same edits."""


@dataclass(slots=True)
class _Mirror:
    """One record, as the server had it at `version`."""

    name: str
    version: int = 0
    state: PoolState = NEW_POOL
    written: Edits = field(default_factory=dict)
    """The edits of an update of ours that has not ended. The server has them, and `state` not."""
    in_doubt: Edits | None = field(default_factory=dict)
    """What `written` is if our last edits were applied. It is `None` once their reply has come."""
    old_text: bytes = b""
    """The record as an older release has left it."""


class RedisStore(SharedStore):
    def __init__(self, url: str) -> None:
        self._connect, parts = connector(url), urlsplit(url)
        self._is_cluster = parts.scheme.endswith("cluster")
        self._script: Any = None
        self._origin: float | None = None
        """The server's time when our monotonic clock was at zero."""
        super().__init__(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    @property
    def skew(self) -> float:
        # The monotonic clock is the reference, so that setting this host's time changes nothing.
        return 0.0 if self._origin is None else self._origin + time.monotonic() - time.time()

    def _transact(
        self, copy: Copy, change: Change[T], clock: Callable[[], float]
    ) -> tuple[PoolState, T]:
        mirror = copy.mirror = copy.mirror or _Mirror(copy.name)
        try:
            return self._converge(mirror, change, clock)
        except (Disconnected, ReadOnlyError):  # It was idle too long, or another server took over.
            return self._converge(mirror, change, clock)

    def _converge(
        self, mirror: _Mirror, change: Change[T], clock: Callable[[], float]
    ) -> tuple[PoolState, T]:
        is_first, has_written = not mirror.version, False
        is_current = is_whole = mirror.in_doubt is not None
        if is_whole:
            self._read_whole(mirror)
        if is_first and is_pool(mirror.name) and self._is_from_snapshot(mirror.state):
            # Others may be about to bring its book up to date, so we must not write in that one.
            mirror.state = replace(
                mirror.state, account=replace(mirror.state.account, open_book="")
            )
        now, news = clock(), dict[Path, Any]()
        while True:
            if not mirror.version and (migration := edits(NEW_POOL, mirror.state, now)):
                self._exchange(mirror, migration, {})
                continue
            now = now if abs(clock() - now) < _STALE else clock()
            new, result = change(mirror.state, now)
            todo = remaining(wanted := edits(mirror.state, new, now), mirror.written)
            if not is_whole and (_OPEN_BOOK in todo or _OPEN_BOOK in news):
                # A new book is a sign that the server lacks something that we think it has.
                is_current = is_whole = True
                self._read_whole(mirror)
                continue
            matters = any(edit.how in ("add", "count", "swap") for edit in todo.values())
            if is_current and not (matters if has_written else todo):
                break
            accepted, news = self._exchange(mirror, todo, wanted)
            # Edits that take no room need no second look, if they were made on a current state.
            takes_room = any(max(edit.value) > 0 for edit in todo.values() if edit.how == "add")
            if accepted and (
                not news or (is_current and not takes_room and _OPEN_BOOK not in news)
            ):
                new = with_fields(new, news, todo)
                break
            is_current, has_written = True, has_written or accepted
        mirror.state, mirror.written = new, {}
        return new, result

    def _read_whole(self, mirror: _Mirror) -> PoolState:
        self._exchange(mirror, None, mirror.written if mirror.in_doubt is None else mirror.in_doubt)
        return mirror.state

    def _exchange(
        self, mirror: _Mirror, todo: Edits | None, wanted: Edits
    ) -> tuple[bool, dict[Path, Any]]:
        """Returns whether `todo` was applied, and others' changes, unless all was read anew."""
        keys = [self._key(mirror.name, kind) for kind in ("", JOURNAL, RECEIPTS)]
        sent = [(_text(path), e.how, _text(e.value), e.floor) for path, e in (todo or {}).items()]
        # Edits that reach the server after we have given up on it must not be applied.
        deadline = round(1e6 * (time.time() + self.skew + TIMEOUT))
        terms = self.process, mirror.version, deadline, mirror.old_text, FORMAT, LIFETIME
        mirror.in_doubt = wanted
        with self._connected() as script:
            asked = time.monotonic()
            reply, text = script(keys, [*terms, _text(sent), int(todo is None)])
        try:
            server_time, version, accepted, is_whole, was_written, pairs = json.decode(reply)
            self._follow(server_time / 1e6, asked)
            news = {tuple(path): value for path, value in pairs}
            written = (wanted if was_written else mirror.written) if version else {}
            written = {
                p: e for p, e in written.items() if e.has_steps or not (is_whole or p in news)
            }
            undo = {path: edit.undone() for path, edit in written.items() if edit.has_steps}
            values = dict.fromkeys(undo) | news if is_whole else news
            state = with_fields(NEW_POOL if is_whole else mirror.state, values, undo)
        except (ValueError, TypeError, LookupError, AttributeError):
            warn_of_damage(mirror.name)
            script.registered_client.delete(keys[0])
            version, accepted, is_whole, written, news = 0, False, False, {}, {}
        mirror.state = state if version else decode(mirror.name, text, self._counts)
        mirror.version, mirror.old_text = version, b"" if version else text
        mirror.written, mirror.in_doubt = wanted if accepted else written, None
        return accepted, {} if is_whole else news

    def _read(self, name: str) -> PoolState:
        return self._read_whole(_Mirror(name))

    def _serials(self, books: Sequence[tuple[str, str]]) -> list[int]:
        with self._connected() as script:
            pipeline = script.registered_client.pipeline(transaction=False)
            for name, book in books:
                pipeline.hget(self._key(name), _text(("account", "books", book, "serial")))
            return [json.decode(serial or b"[0]")[0] for serial in pipeline.execute()]

    def _counts(self, name: str) -> bytes:
        with self._connected() as script:
            return script.registered_client.get(_COUNTS_PREFIX + name) or b""

    def _names(self) -> set[str]:
        with self._connected() as script:
            keys = script.registered_client.scan_iter("gemini-quota*:*", count=1000)
            names = {key.decode().partition(":")[2] for key in keys}
        return {name[1:-1] if self._is_cluster and name[0] == "{" else name for name in names}

    def _is_from_snapshot(self, state: PoolState) -> bool:
        """Whether the server has only just started, with a record that is older than that."""
        age = time.time() + self.skew - state.changed_at
        if not state.account.books or age < 1 or self._is_cluster:
            return False
        with self._connected() as script, suppress(ResponseError):  # Some hosts do not allow INFO.
            uptime = script.registered_client.info("server")["uptime_in_seconds"]
            return bool(uptime < min(GRACE, age - 1))
        return False

    def _key(self, name: str, kind: str = "") -> str:
        # The braces keep a record's keys on one node.
        return _PREFIX + kind + (f"{{{name}}}" if self._is_cluster else name)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        """After an error a new client looks the server up, since its address may have moved."""
        try:
            script = self._script = self._script or self._connect().register_script(_SCRIPT)
            yield script
        except Exception:
            self._script = None
            raise

    def _follow(self, server: float, asked: float) -> None:
        told = time.monotonic()
        origin = time.time() - told if self._origin is None else self._origin
        agrees = asked - _SKEW_TOLERANCE <= server - origin <= told + _SKEW_TOLERANCE
        self._origin = origin if agrees else server - (asked + told) / 2


def _text(value: Any) -> str:
    return to_json(value).decode()
