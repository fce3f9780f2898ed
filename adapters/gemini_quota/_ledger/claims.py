"""Order between queues: a later call takes only the room that earlier ones cannot use."""

from collections.abc import Mapping

from msgspec.structs import replace

from gemini_quota._ledger.permit import Ask
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.state import Claim, ModelState
from gemini_quota._ledger.window import Load, Measure, Window, after, room, wait_for_room

LIFE = 8.0
"""A claim lapses unless its queue asks again within this long."""
BACKGROUND_MARK = "~"
"""In the name of a line of background work, for which nobody else leaves room."""
_MOST_CLAIMS = 64


def would_delay_earlier(
    entry: ModelState, ask: Ask, limits: Mapping[Measure, int], now: float
) -> bool:
    window = entry.window
    taken = ask.load
    for count, each in _earlier(entry, ask):
        left = {
            m: room(window, m, limit) - taken.of(m) + ask.load.of(m) for m, limit in limits.items()
        }
        fitting = max(0, min(count, *(left[m] // max(1, each.of(m)) for m in limits)))
        taken = taken.plus(each.times(fitting))
        if fitting < count:
            # The next of them has to wait anyway. It must still fit when its turn comes.
            before = taken.plus(ask.load.times(-1)).plus(each)
            turn = now + wait_for_room(window, before, limits, now)
            if not _fits(after(window, turn - MINUTE), taken.plus(each), limits):
                return True
    return taken != ask.load and not _fits(window, taken, limits)


def with_claims(entry: ModelState, ask: Ask, now: float, *, waiting: bool) -> ModelState:
    """The first call claims apart from the rest, so that its size is known exactly."""
    if not (waiting or ask.behind or entry.claims):
        return entry
    own = {
        ask.line: Claim(ask.arrived, ask.arrived, ask.load) if waiting else None,
        f"+{ask.line}": ask.behind,
    }
    claims = {line: claim for line, claim in entry.claims.items() if line not in own}
    claims |= {line: replace(claim, expires=now + LIFE) for line, claim in own.items() if claim}
    oldest = sorted(claims.items(), key=lambda item: item[1].first_arrival)[:_MOST_CLAIMS]
    return replace(entry, claims=dict(oldest))


def _fits(window: Window, load: Load, limits: Mapping[Measure, int]) -> bool:
    return all(
        load.of(measure) <= room(window, measure, limit) for measure, limit in limits.items()
    )


def _earlier(entry: ModelState, ask: Ask) -> list[tuple[int, Load]]:
    """How many requests of what size each queue has ahead, taking its arrivals as evenly spread."""
    earlier = []
    for line, claim in sorted(entry.claims.items(), key=lambda item: item[1].first_arrival):
        rival = line.removeprefix("+") != ask.line and _declared(line) == _declared(ask.line)
        yields = BACKGROUND_MARK in line
        if ask.background and not yields:
            earlier.append((claim.load.requests, _average(claim)))
        elif rival and yields == ask.background and claim.first_arrival < ask.arrived:
            span = max(claim.last_arrival, ask.arrived) - claim.first_arrival
            count = claim.load.times((ask.arrived - claim.first_arrival) / span).requests
            earlier.append((count, _average(claim)))
    return earlier


def _average(claim: Claim) -> Load:
    return Load(1, claim.load.input_tokens // claim.load.requests)


def _declared(line: str) -> str:
    """A line's name ends in its declared limits. Those that differ pass, so a margin is room."""
    return line.partition("(")[2]
