"""Whether a request may be sent now."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gemini_quota._ledger.pace import BLUR, never_fits
from gemini_quota._ledger.remedy import REMEDIES, Action
from gemini_quota._ledger.state import Claim, Closure, ModelState, PoolState, unexpired
from gemini_quota._ledger.window import MEASURES, Load, Measure, add, after, total, wait_for_room
from gemini_quota._values.diagnosis import Diagnosis, Kind

TRANSIT = 1.0
"""The server is taken to have counted a request within this long of its sending."""

_MOST_CLAIMS = 32
_CLAIM_LIFE = 8.0


@dataclass(slots=True)
class Ask:
    model: str
    load: Load
    declared: Mapping[Measure, int] = field(default_factory=dict)
    """The user's limits, less their margin."""
    margin: float = 1.0
    arrived: float = 0.0
    process: str = ""
    behind: Claim | None = None
    """The calls that wait behind this one in its process."""
    not_before: float = 0.0
    """Until then it leaves the minute to calls that it cannot see."""

    @property
    def line(self) -> "LineName":
        """Guards that declare different limits queue apart, so that a margin leaves room."""
        return self.model, tuple(self.declared.values())


LineName = tuple[str, tuple[int, ...]]


@dataclass(slots=True)
class Ticket:
    """Leave to send one request. It goes back to the ledger with the outcome."""

    model: str
    load: Load
    sent: float
    pressure: int = 0
    reserved: bool = False
    probe: bool = False
    beyond: Mapping[Measure, int] = field(default_factory=dict)
    """For each learned limit that it exceeds, what the window already held."""
    early: bool = False
    """The server's delay is over although our own window is still full."""
    network_probe: float | None = None
    """When this process's own ledger of network failures let it through."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Why a request may not be sent yet."""

    cause: Diagnosis
    wait: float
    """Seconds until it should be over; 0 where another request's outcome decides."""
    recheck: float
    """Seconds until asking again could get another reply."""
    skip: bool = False
    """Another model is the better remedy, where there is one."""
    alone: bool = False
    """It is this call's own backoff, which keeps nobody else waiting."""
    limits: Mapping[Measure, int] = field(default_factory=dict)
    """The minute limits that we are sure of, for judging the wait of a queue."""


@dataclass(frozen=True, slots=True)
class TooLarge:
    """No wait would make the request fit this model's minute limit."""

    cause: Diagnosis


Admission = Ticket | Hold | TooLarge


def admit(state: PoolState, ask: Ask, now: float) -> tuple[PoolState, Admission]:
    if state.calm(ask.model) and not ask.declared:
        return state, Ticket(ask.model, ask.load, now, state.pressure(now))

    entry = state.current(ask.model, now)
    if verdict := too_large(entry, ask):
        return state, verdict

    pool_closure = unexpired(state.closure, now)
    closures = [closure for closure in (pool_closure, entry.closure) if closure]
    holds = [hold for closure in closures if (hold := closed_by(closure, now))]
    # The server has named this moment, which outranks our own count of its window.
    probe = entry.closure is not None and entry.closure.cause.kind is Kind.RATE_LIMIT
    paced, beyond, early = _paced(entry, ask, now, probe=probe)
    if (wait := ask.not_before - now) > 0:
        paced.append(Hold(Diagnosis(Kind.RATE_LIMIT), wait, wait))
    if holds or paced:
        hold = max(holds or paced, key=lambda hold: hold.wait)
        if hold.cause.kind is Kind.RATE_LIMIT:
            hold = replace(hold, limits=_settled_limits(entry, ask, now))
            state = _claim(state, entry, ask, now)
        return state, hold

    reserved = bool(entry.paces or ask.declared)
    entry = replace(
        entry,
        closure=entry.closure and replace(entry.closure, probed_at=now),
        reserved=add(entry.reserved, now + TRANSIT, ask.load) if reserved else entry.reserved,
        claims=_with_claim(entry, ask.process, ask.behind, now),
    )
    state = replace(state, closure=pool_closure and replace(pool_closure, probed_at=now))
    ticket = Ticket(ask.model, ask.load, now, state.pressure(now), reserved, probe, beyond, early)
    return state.with_model(ask.model, entry), ticket


def too_large(entry: ModelState, ask: Ask) -> TooLarge | None:
    # A margin divides a batch, but does not turn away a prompt that the server would take.
    margin = 1.0 if ask.load.requests > 1 else ask.margin
    declared = [(measure, limit / margin) for measure, limit in ask.declared.items()]
    learned = [(measure, pace.ceiling) for measure, pace in entry.paces.items()]
    for measure, ceiling in declared + learned:
        if never_fits(ask.load, measure, ceiling):
            return TooLarge(_minute_limit(measure, round(ceiling)))
    return None


def closed_by(closure: Closure, now: float) -> Hold | None:
    remedy = REMEDIES[closure.cause.kind]
    skip = remedy.action is not Action.WAIT
    if now < closure.probe_due:
        return Hold(closure.cause, closure.ends - now, closure.probe_due - now, skip)
    if closure.probed_at is not None and now < closure.probed_at + remedy.probe_gap:
        return Hold(closure.cause, 0.0, closure.probed_at + remedy.probe_gap - now, skip)
    return None


def _paced(
    entry: ModelState, ask: Ask, now: float, *, probe: bool
) -> tuple[list[Hold], dict[Measure, int], bool]:
    """The holds that minute limits impose; else the limits to be exceeded, and whether early."""
    window = tuple(sorted(entry.passed + entry.reserved))
    holds: list[Hold] = []
    beyond: dict[Measure, int] = {}
    early = False
    for measure in MEASURES:
        size, used = ask.load.of(measure), total(window, measure)
        limits = [ask.declared[measure]] if measure in ask.declared else []
        if (pace := entry.paces.get(measure)) and pace.limit:
            over = used + size > pace.limit
            if over and probe:
                wait = wait_for_room(window, measure, size, pace.limit, now)
                early |= wait > BLUR and not pace.crowded
            elif over and (not used or pace.may_test(window, measure, size, now)):
                beyond[measure] = used
                # A test that overtook an earlier call would get that call refused in its stead.
                # Steady traffic always has a few on their way, but it soon has room for them too.
                in_transit = total(after(entry.reserved, now), measure)
                room_soon = wait_for_room(window, measure, size, pace.limit, now) <= BLUR
                if in_transit > (pace.negligible if room_soon else 0) and not pace.tests_passed:
                    holds.append(Hold(_minute_limit(measure, pace.limit), 0.0, TRANSIT))
            else:
                limits.append(pace.limit)
        if not limits:
            continue
        limit, claimed = min(limits), _claimed_earlier(entry, ask, measure)
        if (wait := wait_for_room(window, measure, size, limit, now)) > 0:
            holds.append(Hold(_minute_limit(measure, limit), wait, wait))
        elif claimed and used + claimed + size > limit:
            holds.append(Hold(_minute_limit(measure, limit), 0.0, TRANSIT))
    return holds, beyond, early


def _settled_limits(entry: ModelState, ask: Ask, now: float) -> dict[Measure, int]:
    limits = dict(ask.declared)
    for measure, pace in entry.paces.items():
        if pace.limit and not pace.test_due(now):
            limits[measure] = min(pace.limit, limits.get(measure, pace.limit))
    return limits


def _minute_limit(measure: Measure, limit: int | None) -> Diagnosis:
    return Diagnosis(Kind.RATE_LIMIT, dimension=measure, limit=limit)


def _claimed_earlier(entry: ModelState, ask: Ask, measure: Measure) -> int:
    """What other processes' earlier calls need, taking each queue's arrivals as evenly spread."""
    claimed = 0
    for process, claim in entry.claims.items():
        if process != ask.process and claim.first_arrival < ask.arrived:
            span = max(claim.last_arrival, ask.arrived) - claim.first_arrival
            share = (ask.arrived - claim.first_arrival) / span
            claimed += claim.load.times(max(share, 1 / claim.load.requests)).of(measure)
    return claimed


def _claim(state: PoolState, entry: ModelState, ask: Ask, now: float) -> PoolState:
    if not ask.process:
        return state
    queue = Claim(ask.arrived, ask.arrived, ask.load)
    if ask.behind:
        queue = Claim(ask.arrived, ask.behind.last_arrival, ask.load.plus(ask.behind.load))
    claims = _with_claim(entry, ask.process, queue, now)
    return state.with_model(ask.model, replace(entry, claims=claims))


def _with_claim(
    entry: ModelState, process: str, queue: Claim | None, now: float
) -> dict[str, Claim]:
    claims = {who: claim for who, claim in entry.claims.items() if who != process}
    if process and queue:
        claims[process] = replace(queue, expires=now + _CLAIM_LIFE)
    return dict(sorted(claims.items(), key=lambda item: item[1].first_arrival)[:_MOST_CLAIMS])
