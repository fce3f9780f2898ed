"""The ledger's data. Shared stores hold exactly this, so a change here is a change of format."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.account import Account
from gemini_quota._ledger.estimator import SOON, Estimate
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.remedy import HOUR, MINUTE, Action, remedy_for
from gemini_quota._ledger.window import Load, Measure, Period, Window, after
from gemini_quota._values.diagnosis import Diagnosis

POOL = ""
"""The name of the pool's own meter, beside those of its models."""
TRANSIT = 1.0
"""The server is taken to have counted a request within this many seconds of its sending."""
NEARLY_FULL = 0.9


class Closure(Struct, frozen=True):
    """The refusal because of which nothing is sent. It ends when a later request passes."""

    cause: Diagnosis
    at: float
    probe_due: float
    ends: float
    strikes: int = 1
    """How many refusals in a row have kept it closed."""
    probed_at: float | None = None


class Claim(Struct, frozen=True):
    """Calls that wait in one line. Later calls in other lines leave room for them."""

    first_arrival: float
    last_arrival: float
    load: Load
    line: str = ""
    background: bool = False
    tenant: str = ""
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
    claims: Mapping[int, tuple[Claim, ...]] = {}
    """A seat for each line. The seats are few, so that a fleet has few fields to keep up with."""
    leads: Mapping[str, float] = {}
    """What each tenant has had, if that is more than `level`. See `queues.py`."""
    level: float = 0.0
    served_at: float = 0.0
    last_tenant: str | None = None
    shared_at: float = 0.0
    """When one tenant's request last followed another's."""
    full_at: float = 0.0
    """When a normal call last had to wait for the pool's dollars."""
    daily_limit: int | None = None
    """The requests a day that Google has stated in a refusal."""

    def lead(self, tenant: str) -> float:
        return max(0.0, round(self.leads.get(tenant, 0.0) - self.level, 9))

    def is_shared(self, now: float) -> bool:
        return now - self.shared_at < Period.TEN_MINUTES.seconds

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


class PoolState(Struct, frozen=True, omit_defaults=True):
    """A pool's record. A tenant's or a job's has only its account, and an owner's its payer."""

    meters: Mapping[str, Meter] = {}
    account: Account = Account()
    versions: Mapping[str, str] = {}
    """The model behind each name, as its replies say."""
    peak_pressure: int = 0
    pressed_at: float = 0.0
    normal_at: float = 0.0
    """When a normal call last asked, to the minute."""
    free_tier: bool = False
    payer: str = ""
    """The pool that holds the money for its latest request, if that is another one."""
    payer_named_at: float = 0.0
    changed_at: float = 0.0

    def meter(self, name: str, now: float) -> Meter:
        """A meter without what has expired."""
        if (old := self.meters.get(name)) is None or old.used_at == now:
            return old or Meter(now)
        return replace(
            old,
            used_at=now,
            closure=old.closure if old.closure and now < old.closure.ends + HOUR else None,
            estimates=old.estimates
            and {m: e for m, e in old.estimates.items() if now < e.expires(m)},
            answered=after(old.answered, now),
            reserved=after(old.reserved, now),
            normal=after(old.normal, now),
            claims=old.claims and {seat: c for seat, c in old.claims.items() if c[0].expires > now},
        )

    def changed(self, name: str, now: float, **changes: Any) -> "PoolState":
        """The state with these fields of one meter changed."""
        meter = replace(self.meter(name, now), **changes)
        kept = self.meters
        if name not in kept:
            kept = {other: each for other, each in kept.items() if each.expires > now}
        return replace(self, meters={**kept, name: meter})

    def closures(self, names: Iterable[str], now: float) -> dict[str, Closure]:
        found = [(name, self.meters[name].closure) for name in names if name in self.meters]
        return {name: closure for name, closure in found if closure and now < closure.ends + HOUR}

    def shared_name(self, model: str) -> str:
        """Names for one model share its quota, under whichever of them answered first."""
        version = self.versions.get(model, model)
        return next((name for name, behind in self.versions.items() if behind == version), model)

    def is_calm(self, names: Iterable[str]) -> bool:
        """Whether nothing that these meters have learned holds a call back."""
        meters = (self.meters[name] for name in names if name in self.meters)
        return not any(meter.closure or meter.estimates or meter.claims for meter in meters)

    def near_spend_limit(self, now: float) -> bool:
        known = self.meter(POOL, now).estimates.get("dollars")
        spent = self.account.dollars(Period.TEN_MINUTES, now)
        return known is not None and spent >= NEARLY_FULL * known.amount

    def pressure(self, now: float) -> int:
        """How many steps requests are made smaller by, because of the spend limit."""
        lasts = self.peak_pressure and (now - self.pressed_at < SOON or self.near_spend_limit(now))
        return self.peak_pressure if lasts else 0

    def after_clock_step(self, now: float) -> "PoolState":
        """If the clock has been set back, all but the account has to be learned again."""
        stepped = self.changed_at - now > 5 * TRANSIT  # Hosts' clocks may differ by less.
        return PoolState(account=self.account, payer=self.payer) if stepped else self

    def after_restart(self, now: float) -> "PoolState":
        """The state for a program that has just started, perhaps because its quota was raised."""
        state = self
        for name, closure in self.closures(self.meters, now).items():
            if remedy_for(closure.cause).action is not Action.WAIT:
                state = state.changed(name, now, closure=replace(closure, probe_due=now))
        for name, meter in self.meters.items():
            if name != POOL and meter.estimates:
                state = state.changed(name, now, estimates={})
        return replace(state, free_tier=False) if state.free_tier else state


NEW_POOL = PoolState()
