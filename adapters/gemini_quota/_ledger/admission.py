"""Whether a request may be sent now. It may if no rule holds it."""

from msgspec.structs import replace

from gemini_quota._ledger import breaker, caps, pacing, queues, reserve
from gemini_quota._ledger.pacing import Gauge, meter_name
from gemini_quota._ledger.permit import Admission, Ask, Hold, Permit, TooLarge
from gemini_quota._ledger.remedy import MINUTE, remedy_for
from gemini_quota._ledger.state import POOL, TRANSIT, Claim, Closure, PoolState
from gemini_quota._ledger.window import Load, Period, add


def admit(
    state: PoolState, ask: Ask, now: float, *, valid_for: float = 0.0
) -> tuple[PoolState, Admission]:
    """`valid_for` is for a lease, whose requests may be sent for so many seconds."""
    if (name := state.shared_name(ask.model)) != ask.model:
        ask = replace(ask, model=name)
    state = breaker.reopen(state, ask.meters, now, lambda c: breaker.probe_has_passed(c, ask, now))
    gauges, closures = pacing.gauges_for(state, ask, now), breaker.closures_for(state, ask, now)
    stops = [limit for limit in ask.limits if not limit.period.seconds]
    verdicts: list[Hold | TooLarge | None] = [pacing.too_large(gauges, ask)]
    verdicts += [caps.verdict_of(limit, state.account, ask, now) for limit in stops]
    if too_large := next((each for each in verdicts if isinstance(each, TooLarge)), None):
        return state, too_large
    if not ask.background and now - state.normal_at > MINUTE:
        state = replace(state, normal_at=now)

    # Each hold comes with the name of the meter at which the call would wait.
    holds = [(POOL, hold) for hold in verdicts if isinstance(hold, Hold)]
    holds += [
        (name, hold) for name, c in closures.items() if (hold := breaker.hold_by(c, ask, now))
    ]
    # When the server's own delay has ended, its probe goes whatever our estimates say.
    probes = ask.model in closures and remedy_for(closures[ask.model].cause).teaches_pace
    tests = {}
    for gauge in gauges:
        name, counted, measure = (
            meter_name(gauge.limit, ask),
            gauge.as_counted(now),
            gauge.limit.measure,
        )
        hold = reserve.hold_by(gauge, state, ask, now)
        if not (probes and gauge.estimate and name != POOL):
            hold = pacing.hold_by(counted, ask, now) or hold or queues.hold_by(counted, ask, now)
            if gauge.estimate and counted.used + ask.load.of(measure) > gauge.limit.amount:
                tests[measure] = counted.used
        if hold:
            holds.append((name, hold))
    if holds:
        name, hold = max(holds, key=lambda pair: (pair[1].skip, pair[1].wait))
        return _held(state, ask, name, hold, gauges, now)

    permit = Permit(
        ask,
        sent=now,
        booked=now + valid_for + TRANSIT,
        leased=valid_for > 0,
        pressure=state.pressure(now),
        probing=[None, *closures.values()][-1],
        tests=tests,
    )
    for gauge in gauges if probes else ():
        if meter_name(gauge.limit, ask) != POOL and (
            new := pacing.after_early_probe(gauge.as_counted(now), ask, now)
        ):
            estimates = {**state.meter(ask.model, now).estimates, gauge.limit.measure: new}
            state = state.changed(ask.model, now, estimates=estimates)
    state = _reserved(state, permit, gauges, closures, now)
    nearly_spent = (limit for limit in stops if caps.is_nearly_spent(limit, state.account, now))
    return state, replace(
        permit, nearly_spent=next((each.diagnosis for each in nearly_spent), None)
    )


def _held(
    state: PoolState, ask: Ask, name: str, hold: Hold, gauges: list[Gauge], now: float
) -> tuple[PoolState, Hold]:
    """A call that will wait claims its turn at the meter that holds it."""
    if hold.skip:
        return state, hold
    # The first call claims apart from those behind it, so that its size is known exactly.
    first = Claim(ask.arrived, ask.arrived, ask.load)
    claims = queues.claims_with(state.meter(name, now), ask, now, first, ask.behind)
    hold = replace(hold, recheck=min(hold.recheck, queues.CLAIM_LIFE / 2))
    return state.changed(name, now, claims=claims), pacing.with_outlook(hold, gauges, now)


def _reserved(
    state: PoolState, permit: Permit, gauges: list[Gauge], closures: dict[str, Closure], now: float
) -> PoolState:
    """The state once the permitted request counts against every limit."""
    ask = permit.ask
    for name, closure in closures.items():
        state = state.changed(name, now, closure=replace(closure, probed_at=now))
    for name in (POOL, ask.model):
        meter = state.meter(name, now)
        if own := [gauge for gauge in gauges if meter_name(gauge.limit, ask) == name]:
            state = state.changed(name, now, due=reserve.next_due(own, ask, now))
        if any(claim.line == ask.line for claim in meter.claims):
            state = state.changed(name, now, claims=queues.claims_with(meter, ask, now, ask.behind))
    traffic = ask.load._replace(dollars=0.0)
    reserved = add(state.meter(ask.model, now).reserved, Period.MINUTE, permit.booked, traffic)
    account = state.account.reserving(ask.load.dollars, permit.booked)
    account = account.counting(ask.model, Load(ask.load.requests), now)
    return replace(state, account=account).changed(ask.model, now, reserved=reserved)
