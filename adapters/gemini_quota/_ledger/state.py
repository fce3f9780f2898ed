"""The ledger's data. Shared stores hold exactly this, so a change here is a change of format."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.counts import NO_COUNTS, SPEND_WINDOW, Counts
from gemini_quota._ledger.pace import MEMORY, Pace
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Load, Measure, Window, after
from gemini_quota._values.diagnosis import Diagnosis, Kind

Scope = str | None
"""What a closure covers: a model, one variant of its requests, or with `None` the pool."""

TRANSIT = 1.0
"""The server is taken to have counted a request within this long of its sending."""


class Closure(Struct, frozen=True):
    """Why nothing is sent. It ends when a request sent after it passes."""

    cause: Diagnosis
    at: float
    probe_due: float
    ends: float
    strikes: int = 1
    probed_at: float | None = None


class Streak(Struct, frozen=True):
    """Failures in a row, which workers of version 0.1 count. An answer clears it."""

    kind: Kind
    began: float
    latest: float
    length: int
    only_call: str | None


class Claim(Struct, frozen=True):
    """Calls that wait, published so that later calls elsewhere leave room for it."""

    first_arrival: float
    last_arrival: float
    load: Load
    expires: float = 0.0


class ModelState(Struct, frozen=True):
    closure: Closure | None = None
    streak: Streak | None = None
    paces: Mapping[Measure, Pace] = {}
    passed: Window = ()
    reserved: Window = ()
    claims: Mapping[str, Claim] = {}
    used_at: float = 0.0

    @property
    def window(self) -> Window:
        """The last minute's traffic, answered or not."""
        return tuple(sorted(self.passed + self.reserved))

    def sent_after(self, moment: float) -> Window:
        return after(self.passed, moment) + after(self.reserved, moment + TRANSIT)


NEW_MODEL = ModelState()


class PoolState(Struct, frozen=True):
    models: Mapping[str, ModelState] = {}
    closure: Closure | None = None
    peak_pressure: int = 0
    pressed_at: float = 0.0
    spent: Window = ()
    """Kept for workers of version 0.1, which count their spending here."""
    free_tier: bool = False
    counts: Counts = NO_COUNTS

    def pressure(self, now: float) -> int:
        quiet_windows = int(max(0.0, now - self.pressed_at) // SPEND_WINDOW)
        return max(0, self.peak_pressure - quiet_windows)

    def calm(self, model: str) -> bool:
        """Nobody is waiting to hear how a request to this model went."""
        entry = self.models.get(model, NEW_MODEL)
        return not (self.closure or entry.closure or entry.paces or self.counts.money.limit)

    def current(self, model: str, now: float) -> ModelState:
        """A model's state, less what has expired."""
        entry = self.models.get(model, NEW_MODEL)
        return ModelState(
            closure=unexpired(entry.closure, now),
            streak=entry.streak,
            paces={m: pace for m, pace in entry.paces.items() if now - pace.refused_at < MEMORY},
            passed=after(entry.passed, now - MINUTE),
            reserved=after(entry.reserved, now - MINUTE),
            claims={who: claim for who, claim in entry.claims.items() if claim.expires > now},
            used_at=now,
        )

    def closures(self, scopes: Iterable[Scope], now: float) -> dict[Scope, Closure]:
        found = ((s, self.models.get(s, NEW_MODEL).closure if s else self.closure) for s in scopes)
        return {scope: closure for scope, each in found if (closure := unexpired(each, now))}

    def with_closure(self, scope: Scope, closure: Closure | None, now: float) -> "PoolState":
        if scope is None:
            return replace(self, closure=closure)
        return self.with_model(scope, replace(self.current(scope, now), closure=closure))

    def with_model(self, model: str, entry: ModelState) -> "PoolState":
        now = entry.used_at
        kept = {name: other for name, other in self.models.items() if _expiry(other) > now}
        return replace(self, models=kept | {model: entry}, closure=unexpired(self.closure, now))

    @property
    def changed_at(self) -> float:
        return max((entry.used_at for entry in self.models.values()), default=0.0)

    @property
    def lifetime(self) -> float:
        """Seconds from its last change until a store may drop all but its counts."""
        return max(map(_expiry, self.models.values()), default=HOUR) - self.changed_at

    @property
    def counts_lifetime(self) -> float:
        if not self.counts.money.month_ends:
            return self.lifetime
        return min(max(self.counts.expires - self.changed_at, self.lifetime), 32 * 24 * HOUR)


NEW_POOL = PoolState()


def unexpired(closure: Closure | None, now: float) -> Closure | None:
    return closure if closure and now < closure.ends + HOUR else None


def _expiry(entry: ModelState) -> float:
    return max(entry.used_at, entry.closure.ends if entry.closure else 0.0) + HOUR
