"""The ledger's data. Shared stores hold exactly this, so a change here is a change of format."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemini_quota._ledger.pace import MEMORY, Pace
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Load, Measure, Window, after
from gemini_quota._values.diagnosis import Diagnosis, Kind

SPEND_WINDOW = 10 * MINUTE
_STREAK_MEMORY = 2 * MINUTE


@dataclass(frozen=True, slots=True)
class Closure:
    """Why nothing is sent. It ends when a request sent after it is answered."""

    cause: Diagnosis
    at: float
    probe_due: float
    ends: float
    strikes: int = 1
    probed_at: float | None = None


@dataclass(frozen=True, slots=True)
class Streak:
    """Failures with no answer between them."""

    kind: Kind
    began: float
    latest: float
    length: int
    only_call: str | None
    """`None` once a second call has failed."""


@dataclass(frozen=True, slots=True)
class Claim:
    """One process's queue, published so that later calls elsewhere leave room for it."""

    first_arrival: float
    last_arrival: float
    load: Load
    expires: float = 0.0


@dataclass(frozen=True, slots=True)
class ModelState:
    closure: Closure | None = None
    streak: Streak | None = None
    paces: Mapping[Measure, Pace] = field(default_factory=dict)
    passed: Window = ()
    reserved: Window = ()
    claims: Mapping[str, Claim] = field(default_factory=dict)
    used_at: float = 0.0


NEW_MODEL = ModelState()


@dataclass(frozen=True, slots=True)
class PoolState:
    models: Mapping[str, ModelState] = field(default_factory=dict)
    closure: Closure | None = None
    peak_pressure: int = 0
    pressed_at: float = 0.0
    spent: Window = ()
    """Ten minutes of traffic, with output weighted by its price."""
    free_tier: bool = False

    def pressure(self, now: float) -> int:
        quiet_windows = int(max(0.0, now - self.pressed_at) // SPEND_WINDOW)
        return max(0, self.peak_pressure - quiet_windows)

    def calm(self, model: str) -> bool:
        """Nobody is waiting to hear how a request to this model went."""
        entry = self.models.get(model, NEW_MODEL)
        return not (self.closure or entry.closure or entry.streak or entry.paces or entry.reserved)

    def current(self, model: str, now: float) -> ModelState:
        """A model's state, less what has expired."""
        entry = self.models.get(model, NEW_MODEL)
        streak = entry.streak
        return ModelState(
            closure=unexpired(entry.closure, now),
            streak=streak if streak and now - streak.latest < _STREAK_MEMORY else None,
            paces={m: pace for m, pace in entry.paces.items() if now - pace.refused_at < MEMORY},
            passed=after(entry.passed, now - MINUTE),
            reserved=after(entry.reserved, now - MINUTE),
            claims={who: claim for who, claim in entry.claims.items() if claim.expires > now},
            used_at=now,
        )

    def with_model(self, model: str, entry: ModelState) -> "PoolState":
        now = entry.used_at
        kept = {name: other for name, other in self.models.items() if _expiry(other) > now}
        return replace(self, models=kept | {model: entry}, closure=unexpired(self.closure, now))

    @property
    def lifetime(self) -> float:
        """Seconds from its last change until a store may drop it."""
        changed = max((entry.used_at for entry in self.models.values()), default=0.0)
        return max(map(_expiry, self.models.values()), default=HOUR) - changed


NEW_POOL = PoolState()


def unexpired(closure: Closure | None, now: float) -> Closure | None:
    return closure if closure and now < closure.ends + HOUR else None


def _expiry(entry: ModelState) -> float:
    return max(entry.used_at, entry.closure.ends if entry.closure else 0.0) + HOUR
