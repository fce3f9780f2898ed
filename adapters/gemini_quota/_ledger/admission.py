"""Whether a request may be sent now. It may if no rule holds it."""

from msgspec.structs import replace

from gemini_quota._ledger import breaker, caps, pacing, queues, reserve
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.pacing import Gauge, meter_name
from gemini_quota._ledger.remedy import MINUTE, remedy_for
from gemini_quota._ledger.state import POOL, TRANSIT, Claim, Closure, PoolState
from gemini_quota._ledger.window import Period, add


def admit(
    state: PoolState, ask: Ask, now: float, *, valid_for: float = 0.0
) -> tuple[PoolState, Ask | Hold]:
    """`valid_for` is for a lease, whose requests may be sent for so many seconds."""
    if (name := state.shared_name(ask.model)) != ask.model:
        ask = replace(ask, model=name)
    state = breaker.reopen(state, ask.meters, now, lambda c: breaker.probe_has_passed(c, ask, now))
    gauges, closures = pacing.gauges_for(state, ask, now), breaker.closures_for(state, ask, now)
    verdict = pacing.too_large(gauges, ask) or caps.verdict(state.account, ask, now)
    if isinstance(verdict, Hold) and verdict.is_for_ever:
        return replace(state, account=caps.stopped_by(state.account, ask, verdict, now)), verdict
    ask, by_caps = (verdict, None) if isinstance(verdict, Ask) else (ask, verdict)
    if not ask.background and now - state.normal_at > MINUTE:
        state = replace(state, normal_at=now)

    # When the delay that the server named has ended, the probe goes whatever we have estimated.
    probes = ask.model in closures and remedy_for(closures[ask.model].cause).teaches_pace
    overruled = [g for g in gauges if probes and g.estimate and g.limit.measure != "dollars"]
    binding = [gauge.as_counted(now) for gauge in gauges if gauge not in overruled]
    gauges += reserve.assumed_gauges(state, ask, now)
    holds = [(name, breaker.hold_by(closure, ask, now)) for name, closure in closures.items()]
    holds += [(meter_name(g.limit, ask), reserve.hold_by(g, state, ask, now)) for g in gauges]
    holds += [
        (meter_name(g.limit, ask), pacing.hold_by(g, ask, now) or queues.hold_by(g, ask, now))
        for g in binding
    ]
    if objections := [(name, hold) for name, hold in (*holds, (POOL, by_caps)) if hold]:
        name, hold = max(objections, key=lambda pair: (pair[1].skip, pair[1].wait))
        return _held(state, ask, name, hold, now), _for_caller(hold, gauges, now)

    ask = replace(
        ask,
        sent=now,
        booked=now + valid_for + TRANSIT,
        pressure=state.pressure(now),
        probing=[None, *closures.values()][-1],
        tests={g.limit.measure: g.used for g in binding if g.estimate and not g.fits(ask)},
    )
    for gauge in overruled:
        state = pacing.after_probe(state, gauge.as_counted(now), ask, now)
    return _reserved(state, ask, gauges, closures, now), ask


def _held(state: PoolState, ask: Ask, name: str, hold: Hold, now: float) -> PoolState:
    """A call that will wait claims its turn, at the meter that holds it."""
    state = replace(state, account=caps.stopped_by(state.account, ask, hold, now))
    paced = isinstance(hold.reason, Limit) and hold.reason.period.seconds
    if name == POOL and hold.wait and not ask.background and (paced or not hold.skip):
        state = state.changed(POOL, now, full_at=now)
    if hold.skip:
        return state
    # The first call claims apart from those behind it, so that its size is known exactly.
    first = Claim(ask.arrived, ask.arrived, ask.load)
    claims = queues.claims_with(state.meter(name, now), ask, now, first, ask.behind)
    return state.changed(name, now, claims=claims)


def _for_caller(hold: Hold, gauges: list[Gauge], now: float) -> Hold:
    if hold.skip:
        return hold
    in_time_to_renew_claim = min(hold.recheck, queues.CLAIM_LIFE / 2)
    return pacing.with_outlook(replace(hold, recheck=in_time_to_renew_claim), gauges, now)


def _reserved(
    state: PoolState, ask: Ask, gauges: list[Gauge], closures: dict[str, Closure], now: float
) -> PoolState:
    """The state once the admitted request counts against every limit."""
    for name, closure in closures.items():
        state = state.changed(name, now, closure=replace(closure, probed_at=now))
    for name in (POOL, ask.model) if gauges or not state.is_calm([POOL]) else (ask.model,):
        meter, own = state.meter(name, now), [g for g in gauges if meter_name(g.limit, ask) == name]
        changes = queues.served(meter, own, ask, now) if own or name != POOL else {}
        if own:
            changes["due"] = reserve.next_due(own, ask, now)
        if any(claim.line == ask.line for claim, *_ in meter.claims.values()):
            changes["claims"] = queues.claims_with(meter, ask, now, ask.behind)
        if name != POOL:
            changes["reserved"] = add(meter.reserved, Period.MINUTE, ask.booked, ask.load.traffic)
        state = state.changed(name, now, **changes) if changes else state
    account = caps.reserved(state.account, ask, now)
    # Pressure that has ended does not return without a new refusal.
    return replace(state, account=account, peak_pressure=ask.pressure, payer=ask.payer)
