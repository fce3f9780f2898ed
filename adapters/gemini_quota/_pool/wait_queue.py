"""This process's calls to one pool: who waits, in what order, and who wakes whom.

Only the first call in a line asks the ledger. The rest sleep until rung.
"""

import math
import threading
from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass, field, replace
from operator import attrgetter

from gemini_quota._ledger.admission import Hold, LineName
from gemini_quota._ledger.remedy import HOUR, MINUTE, STREAK
from gemini_quota._ledger.state import Claim
from gemini_quota._ledger.window import NO_LOAD, Load
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._values.diagnosis import Diagnosis, Kind

_ORDER = attrgetter("order")
_THROTTLED = Hold(Diagnosis(Kind.UNKNOWN_429), 0.0, MINUTE)

# A task whose event loop has stopped neither wakes nor leaves. So a waiter that oversleeps by
# this much loses its place, and those behind it wake this much after their turn, to check.
_OVERSLEPT = 10.0
# Nor does such a task give back its slot, so a cap on concurrency lapses too.
_CAP_LIFE = 2 * MINUTE


@dataclass(slots=True, eq=False)
class Waiter:
    order: int
    arrived: float
    load: Load
    bulk: bool = False
    """It waits for as long as the line moves, so its place in it does not matter."""
    wakes_at: float = math.inf
    bell: Bell = field(init=False)
    """Made when it first has to wait."""


@dataclass(slots=True)
class _Line:
    waiters: list[Waiter] = field(default_factory=list)
    load: Load = NO_LOAD
    hold: Hold = _THROTTLED
    """What the first waiter was last told, at `held_at`."""
    held_at: float = 0.0
    sleepers: set[Waiter] = field(default_factory=set)
    """Calls that back off on their own."""
    closures: int = 0
    served_at: float = 0.0
    in_flight: int = 0
    most_in_flight: int | None = None
    unexplained: int = 0
    capped_at: float = 0.0

    @property
    def calls(self) -> int:
        return self.in_flight + len(self.waiters) + len(self.sleepers)

    def position(self, waiter: Waiter) -> int:
        return bisect_left(self.waiters, waiter.order, key=_ORDER)

    def holds(self, waiter: Waiter) -> bool:
        position = self.position(waiter)
        return position < len(self.waiters) and self.waiters[position] is waiter

    def remove(self, position: int) -> None:
        self.load = self.load.plus(self.waiters.pop(position).load.times(-1))
        if position == 0:
            self.ring_first()

    def ring_first(self) -> None:
        if self.waiters:
            ring(self.waiters[0].bell)


class Lobby:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: defaultdict[LineName, _Line] = defaultdict(_Line)
        self.news = 0
        """Counts changes, so that a call about to sleep can tell that it has missed one."""

    def enter(self, name: LineName, waiter: Waiter, now: float) -> Hold | None:
        """Take a slot to send in, unless others are ahead. `exit` gives it back."""
        with self._lock:
            line = self._lines[name]
            while line.position(waiter) and now > line.waiters[0].wakes_at + _OVERSLEPT:
                line.remove(0)
            if now > line.capped_at + _CAP_LIFE:
                line.most_in_flight = None
            if position := line.position(waiter):
                return _projected(line, position, waiter, now)
            if line.most_in_flight is not None and line.in_flight >= line.most_in_flight:
                return _THROTTLED
            line.in_flight += 1
            return None

    def exit(self, name: LineName, *, sent: bool) -> None:
        with self._lock:
            line = self._lines[name]
            line.in_flight -= 1
            if sent and line.most_in_flight is not None:
                self.news += 1
                line.ring_first()

    def behind(self, name: LineName, waiter: Waiter) -> Claim | None:
        with self._lock:
            line = self._lines[name]
            inside = line.holds(waiter)
            if len(line.waiters) <= inside:
                return None
            load = line.load.plus(waiter.load.times(-1)) if inside else line.load
            return Claim(line.waiters[inside].arrived, line.waiters[-1].arrived, load)

    def queue(self, name: LineName, waiter: Waiter, hold: Hold, now: float, news: int) -> None:
        """Take or keep a place in line. `news` is as it was before `hold` was asked for."""
        with self._lock:
            line = self._lines[name]
            line.sleepers.discard(waiter)
            if not line.holds(waiter):
                insort(line.waiters, waiter, key=_ORDER)
                line.load = line.load.plus(waiter.load)
            if line.waiters[0] is not waiter:
                return
            if news != self.news:
                ring(waiter.bell)
            elif (hold.cause.kind, hold.limits.keys()) != (
                line.hold.cause.kind,
                line.hold.limits.keys(),
            ):
                # The others chose to wait on a forecast that no longer stands.
                for other in line.waiters[1:]:
                    ring(other.bell)
            line.hold, line.held_at = hold, now

    def sleep(self, name: LineName, waiter: Waiter, closures: int) -> None:
        """Back off, until the model is closed for everybody."""
        with self._lock:
            line = self._lines[name]
            line.sleepers.add(waiter)
            if line.closures != closures:
                ring(waiter.bell)

    def leave(self, name: LineName, waiter: Waiter) -> None:
        with self._lock:
            line = self._lines[name]
            line.sleepers.discard(waiter)
            if line.holds(waiter):
                position = line.position(waiter)
                self.news += position == 0
                line.remove(position)

    def closures(self, name: LineName) -> int:
        with self._lock:
            return self._lines[name].closures

    def served_at(self, name: LineName) -> float:
        with self._lock:
            return self._lines[name].served_at

    def served(self, name: LineName, now: float) -> None:
        with self._lock:
            line = self._lines[name]
            line.served_at, line.unexplained = now, 0
            if line.most_in_flight is not None:
                doubled = 2 * line.most_in_flight
                line.most_in_flight = doubled if doubled < line.calls else None
                self.news += 1
                line.ring_first()

    def unexplained(self, name: LineName, now: float) -> None:
        """Count a 429 that gave no reason. A streak of them halves concurrency."""
        with self._lock:
            line = self._lines[name]
            line.unexplained += 1
            if line.unexplained % STREAK == 0:
                line.most_in_flight = max(1, (line.most_in_flight or line.calls) // 2)
                line.capped_at = now

    def announce(self, *, closed: str | None = None) -> None:
        """The ledger has changed. If it has `closed` a model, nobody backs off from it any more."""
        with self._lock:
            self.news += 1
            for (model, _), line in self._lines.items():
                line.ring_first()
                if model == closed:
                    line.closures += 1
                    for sleeper in line.sleepers:
                        ring(sleeper.bell)


def _projected(line: _Line, position: int, waiter: Waiter, now: float) -> Hold:
    """The first waiter's hold, plus a minute for each full window of calls ahead."""
    ahead = line.load.times(position / len(line.waiters))
    windows = max(
        (
            min(position, (ahead.of(measure) + waiter.load.of(measure) - 1) // limit)
            for measure, limit in line.hold.limits.items()
        ),
        default=0,
    )
    wait = max(0.0, line.held_at + line.hold.wait - now) + (0 if waiter.bulk else windows * MINUTE)
    return replace(line.hold, wait=wait, recheck=min(wait + _OVERSLEPT, HOUR))
