"""The ledger's data. Shared stores hold exactly this, so a change here is a change of format."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.account import Account
from gemini_quota._ledger.estimator import Estimate
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Bucket, Load, Measure, Period, Window, after
from gemini_quota._values.diagnosis import Diagnosis

POOL = ""
"""The name of the pool's own meter, beside those of its models."""
TRANSIT = 1.0
"""The server is taken to have counted a request within this many seconds of its sending."""


class Closure(Struct, frozen=True):
    """The refusal because of which nothing is sent. It ends when a later request passes."""

    cause: Diagnosis
    at: float
    probe_due: float
    ends: float
    strikes: int = 1
    """How many refusals in a row have kept it closed."""
    probed_at: float | None = None


class LineId(NamedTuple):
    """Names one line of waiting calls, among those of every process."""

    process: str = ""
    line: int = 0


class Claim(Struct, frozen=True):
    """Calls that wait in one line. Later calls in other lines leave room for them."""

    first_arrival: float
    last_arrival: float
    load: Load
    line: LineId = LineId()
    background: bool = False
    limits: tuple[Limit, ...] = ()
    """The declared limits that pace these calls."""
    expires: float = 0.0


class Meter(Struct, frozen=True, omit_defaults=True):
    """The recent past of one model, of one variant of its requests, or of the pool."""

    used_at: float = 0.0
    closure: Closure | None = None
    estimates: Mapping[Measure, Estimate] = {}
    answered: Window = ()
    """A model's answered requests of the last minute. The pool's dollars are in its `Account`."""
    reserved: Window = ()
    """A model's requests of the last minute that have not been answered."""
    normal: Window = ()
    """What normal calls, as against background work, have used in the last ten minutes."""
    due: float = 0.0
    """When the next request would go, if all requests were evenly spaced at the limit."""
    claims: tuple[Claim, ...] = ()

    @property
    def minute(self) -> Window:
        return tuple(sorted(self.answered + self.reserved))

    def since(self, moment: float) -> "Meter":
        """The meter without the requests that were sent before this moment."""
        answered = after(self.answered, moment + MINUTE)
        reserved = after(self.reserved, moment + TRANSIT + MINUTE)
        return replace(self, answered=answered, reserved=reserved)

    @property
    def expires(self) -> float:
        learned = (estimate.expires(measure) for measure, estimate in self.estimates.items())
        return max(self.used_at, self.closure.ends if self.closure else 0.0, *learned) + HOUR


class PoolState(Struct, frozen=True):
    meters: Mapping[str, Meter] = {}
    account: Account = Account()
    versions: Mapping[str, str] = {}
    """The model behind each name, as its replies say."""
    peak_pressure: int = 0
    pressed_at: float = 0.0
    normal_at: float = 0.0
    """When a normal call last asked, to the minute."""
    free_tier: bool = False

    def meter(self, name: str, now: float) -> Meter:
        """A meter without what has expired."""
        if (old := self.meters.get(name)) is None or old.used_at == now:
            return old or Meter(now)
        return Meter(
            now,
            self.closures([name], now).get(name),
            {m: estimate for m, estimate in old.estimates.items() if now < estimate.expires(m)},
            after(old.answered, now),
            after(old.reserved, now),
            after(old.normal, now),
            old.due,
            tuple(claim for claim in old.claims if claim.expires > now),
        )

    def changed(self, name: str, now: float, **changes: Any) -> "PoolState":
        """The state with these fields of one meter changed."""
        meter = replace(self.meter(name, now), **changes)
        kept = self.meters
        if name not in kept:
            kept = {other: each for other, each in kept.items() if each.expires > now}
        return replace(self, meters={**kept, name: meter})

    def closures(self, names: Iterable[str], now: float) -> dict[str, Closure]:
        found = ((name, self.meters[name].closure) for name in names if name in self.meters)
        return {name: closure for name, closure in found if closure and now < closure.ends + HOUR}

    def shared_name(self, model: str) -> str:
        """Names for one model share its quota, under whichever of them answered first."""
        version = self.versions.get(model, model)
        return next((name for name, behind in self.versions.items() if behind == version), model)

    def pressure(self, now: float) -> int:
        """How many steps requests are made smaller by, because of the spend limit."""
        quiet_windows = int(max(0.0, now - self.pressed_at) // Period.TEN_MINUTES.seconds)
        return max(0, self.peak_pressure - quiet_windows)

    @property
    def changed_at(self) -> float:
        return max((meter.used_at for meter in self.meters.values()), default=0.0)

    @property
    def lifetime(self) -> float:
        """Seconds from its last change until a store may drop it."""
        ends = [meter.expires for meter in self.meters.values()]
        windows = (*self.account.spent.values(), *self.account.today.values())
        ends += [window[-1].until for window in windows if window]
        return max(ends, default=0.0) - self.changed_at + HOUR

    def after_clock_step(self, now: float) -> "PoolState":
        """If the clock has been set back, all but the account has to be learned again."""
        if self.changed_at - now < 5 * TRANSIT:  # Hosts' clocks may differ by less.
            return self
        period = Period.TEN_MINUTES
        spent = (
            Bucket(min(until, period.end(now)), load)
            for until, load in self.account.window(period, now)
        )
        return PoolState(
            account=replace(self.account, spent={**self.account.spent, period: tuple(spent)})
        )


NEW_POOL = PoolState()
