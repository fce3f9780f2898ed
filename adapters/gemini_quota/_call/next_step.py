"""What a call does next: send to a model, wait, or fail. This is the only place that decides."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from gemini_quota._call.history import Candidate, History
from gemini_quota._call.options import Options
from gemini_quota._ledger.permit import Hold, Urgency
from gemini_quota._ledger.remedy import HOUR, STOCK_TRIES, remedy_for

_MOST_TIMEOUTS = 2
_LONGEST_FOR_RESET = 49 * HOUR
"""Both midnights, with room for a reset that is late."""
_SHORTEST_SLEEP = 0.001


@dataclass(frozen=True, slots=True)
class Send:
    """If the ledger admits it. If not, its hold goes into the history, and we decide again."""

    index: int
    urgency: Urgency = Urgency.NORMAL


@dataclass(frozen=True, slots=True)
class Wait:
    index: int
    hold: Hold
    seconds: float
    """Until the call decides again, unless it is woken sooner."""
    in_line: bool = True
    """A call that backs off keeps nobody else waiting."""
    counts: bool = True
    """Against `max_wait`."""


@dataclass(frozen=True, slots=True)
class Fail:
    pass


Step = Send | Wait | Fail


def next_step(options: Options, history: History, now: float) -> Step:
    """The first model that can take the call or is worth waiting for; else a last resort."""
    if history.timeouts >= _MOST_TIMEOUTS:
        return Fail()
    left = options.max_wait - history.spent
    passed_over: dict[int, Candidate] = {}
    for index, candidate in _usable(history):
        exhausted = candidate.failing and candidate.failures >= STOCK_TRIES
        if not exhausted:
            patience = left
            if options.fallback_after is not None:
                patience = min(left, options.fallback_after - candidate.waited)
            if not candidate.hold and now >= candidate.not_before:
                return Send(index)
            skip = candidate.hold and candidate.hold.skip
            if not skip and (wait := _wait(options, history, index, patience, now)):
                return _unless_contested(options, history, wait)
        passed_over[index] = candidate
    if history.has_fallback:
        return Fail()
    return _last_resort(options, history, passed_over, now)


def _usable(history: History) -> Iterator[tuple[int, Candidate]]:
    """Less those that are excused, and those that an earlier one's trouble also covers."""
    closed_pools = set()
    for index, candidate in enumerate(history.candidates):
        if candidate.excuse or candidate.pool in closed_pools:
            continue
        yield index, candidate
        scope = remedy_for(candidate.cause).scope
        if scope == "call" and candidate.failures:
            return
        if scope == "pool" and candidate.hold:
            closed_pools.add(candidate.pool)


def _last_resort(
    options: Options, history: History, candidates: dict[int, Candidate], now: float
) -> Step:
    """Wait for a limit that ends soon; else keep trying what is failing; else wait for the day."""
    left = options.max_wait - history.spent
    failing = {index: candidate for index, candidate in candidates.items() if candidate.failing}
    holds = {index: c.hold for index, c in candidates.items() if c.hold and index not in failing}
    # A probe in flight, whose hold names no wait, is about to tell.
    ending = [
        i for i, hold in holds.items() if remedy_for(hold.cause).ends == "soon" or not hold.wait
    ]
    ending += [index for index in candidates if index not in failing and index not in holds]
    waits = [_wait(options, history, index, left, now, hopeful=True) for index in ending]
    if any(waits):
        return _unless_contested(options, history, min(filter(None, waits), key=_length))

    for index, candidate in sorted(failing.items(), key=lambda item: item[1].failures):
        urgency = Urgency.INSISTENT if candidate.failures < STOCK_TRIES else Urgency.EAGER
        if now >= candidate.not_before and candidate.urgency < urgency:
            return Send(index, urgency)
        waits.append(_wait(options, history, index, left, now))
    if any(waits):
        return min(filter(None, waits), key=_length)

    if options.wait_for_reset and not (ending or failing):
        for index, hold in sorted(holds.items(), key=lambda item: item[1].wait):
            longest = _LONGEST_FOR_RESET - history.waited
            if remedy_for(hold.cause).ends == "at reset" and hold.wait < longest:
                return Wait(index, hold, hold.recheck, counts=False)
    return Fail()


def _wait(
    options: Options,
    history: History,
    index: int,
    left: float,
    now: float,
    *,
    hopeful: bool = False,
) -> Wait | None:
    """`None` if it would not be over in time. A `hopeful` call trusts that a limit will rise."""
    candidate = history.candidates[index]
    backoff = candidate.not_before - now
    hold = Hold(candidate.cause, backoff, backoff) if backoff > 0 else candidate.hold
    assert hold is not None
    needed = hold.wait - hold.backlog if hopeful else hold.wait
    if history.renews and needed < options.max_wait:
        needed = 0.0
    if left - needed <= _SHORTEST_SLEEP:
        return None
    return Wait(index, hold, max(min(hold.recheck, left), _SHORTEST_SLEEP), in_line=backoff <= 0)


def _unless_contested(options: Options, history: History, wait: Wait) -> Send | Wait:
    """Against a client that never yields, a call that is running out of time competes too."""
    candidate = history.candidates[wait.index]
    if not wait.hold.contested or candidate.failures >= STOCK_TRIES:
        return wait
    polite_for = options.max_wait / 2 - history.spent
    if polite_for > _SHORTEST_SLEEP:
        return replace(wait, seconds=min(wait.seconds, polite_for))
    return wait if candidate.urgency is Urgency.INSISTENT else Send(wait.index, Urgency.INSISTENT)


def _length(wait: Wait) -> float:
    return wait.hold.wait
