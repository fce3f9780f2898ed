"""This process's calls that wait for a pool: in what order, and who wakes whom.

Only the first call in a line asks the ledger. The rest sleep until they are woken.
"""

import itertools
import math
import threading
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.permit import Ask, Hold
from gemini_quota._ledger.state import Claim
from gemini_quota._ledger.window import Load
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._values.cases import Case

# A task whose event loop has stopped neither wakes nor leaves. So a waiter that oversleeps by
# this much loses its place, and those behind it wake this much after their turn, to check.
OVERSLEPT = 10.0
_SMALL_PROMPT, _SIZE_STEP = 2_000, 8
"""Prompts wait in separate lines by size. These steps make four lines up to a million tokens."""

_arrivals = itertools.count(1)


class LineName(NamedTuple):
    """Calls wait together if they need about the same room under the same declared limits."""

    model: str
    size: int
    limits: tuple[Limit, ...]
    background: bool = False
    variant: str | None = None

    @classmethod
    def of(cls, ask: Ask) -> "LineName":
        size = math.ceil(math.log(max(1.0, ask.load.input_tokens / _SMALL_PROMPT), _SIZE_STEP))
        return cls(ask.model, size, ask.limits, ask.background, ask.variant)


@dataclass(slots=True, eq=False)
class Waiter:
    """One call. Its times are monotonic."""

    arrived: float
    load: Load
    patient: bool = False
    """It waits for as long as the line moves, so its place in it does not matter."""
    is_stranded: Callable[[], bool] = lambda: False
    """Whether its event loop has stopped."""
    order: int = field(default_factory=_arrivals.__next__)
    wakes_at: float = math.inf
    bell: Bell = field(default_factory=Bell)

    def is_gone(self, now: float) -> bool:
        return now > self.wakes_at + OVERSLEPT or self.is_stranded()


@dataclass(slots=True)
class _Line:
    hold: Hold
    """What the first waiter was last told, at `held_at`."""
    held_at: float
    waiters: list[Waiter] = field(default_factory=list)
    load: Load = field(default_factory=Load)

    def position(self, waiter: Waiter) -> int:
        return bisect_left(self.waiters, waiter.order, key=attrgetter("order"))

    def holds(self, waiter: Waiter) -> bool:
        return self.waiters[(at := self.position(waiter)) : at + 1] == [waiter]

    def remove(self, position: int) -> None:
        self.load = self.load.plus(self.waiters.pop(position).load.times(-1))
        if self.waiters:
            # One that leaves from behind has found the wait too long, and so may the next.
            ring(self.waiters[-1 if position else 0].bell)


class WaitQueue:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[LineName, _Line] = {}

    @property
    def length(self) -> int:
        with self._lock:
            return sum(len(line.waiters) for line in self._lines.values())

    def hold_for(self, name: LineName, waiter: Waiter, now: float) -> Hold | None:
        """The wait to expect, or `None` if nobody is ahead."""
        with self._lock:
            if line := self._lines.get(name):
                while line.position(waiter) and line.waiters[0].is_gone(now):
                    line.remove(0)
                if line.position(waiter):
                    return _forecast(line, waiter, now)
            # A normal call that waits for a request to end gets the next free slot.
            if name.background and any(
                other.model == name.model and not (other.background or line.hold.wait)
                for other, line in self._lines.items()
                if line.waiters and not line.waiters[0].is_gone(now)
            ):
                return Hold(Case.BACKGROUND, 0.0, 1.0)
            return None

    def behind(self, name: LineName, waiter: Waiter) -> Claim | None:
        with self._lock:
            line = self._lines.get(name)
            if line is None or len(line.waiters) <= (inside := line.holds(waiter)):
                return None
            load = line.load.plus(waiter.load.times(-1)) if inside else line.load
            return Claim(line.waiters[inside].arrived, line.waiters[-1].arrived, load)

    def join(self, name: LineName, waiter: Waiter, hold: Hold, now: float) -> None:
        """Take or keep a place in line."""
        with self._lock:
            line = self._lines.setdefault(name, _Line(hold, now))
            position = line.position(waiter)
            if not line.holds(waiter):
                line.waiters.insert(position, waiter)
                line.load = line.load.plus(waiter.load)
                if line.waiters[-1] is not waiter and not waiter.patient:
                    ring(line.waiters[-1].bell)  # Its wait has just grown.
                if not position:
                    ring(waiter.bell)  # Nobody could wake it for what changed since it asked.
            if position:
                return
            if (hold.cause.kind, len(hold.limits)) != (line.hold.cause.kind, len(line.hold.limits)):
                # The others chose to wait on a forecast that no longer stands.
                for other in line.waiters[1:]:
                    if not other.patient:
                        ring(other.bell)
            line.hold, line.held_at = hold, now

    def leave(self, name: LineName, waiter: Waiter) -> None:
        with self._lock:
            line = self._lines.get(name)
            if line and line.holds(waiter):
                line.remove(line.position(waiter))
                if not line.waiters:
                    del self._lines[name]
                    self._wake()

    def wake(self) -> None:
        """Something has changed, so the first of each line asks again."""
        with self._lock:
            self._wake()

    def _wake(self) -> None:
        for line in self._lines.values():
            for first in line.waiters[:1]:
                ring(first.bell)


def _forecast(line: _Line, waiter: Waiter, now: float) -> Hold:
    """The first waiter's hold, plus a period for each full window of calls ahead."""
    position, hold = line.position(waiter), line.hold
    needed = line.load.times(position / len(line.waiters)).plus(waiter.load)
    periods = (
        limit.period.seconds * min(position, math.ceil(needed.of(limit.measure) / limit.amount) - 1)
        for limit in hold.limits
    )
    backlog = 0.0 if waiter.patient else max([0.0, *periods])
    wait = max(0.0, line.held_at + hold.wait - now) + backlog
    # A waiter with no limit on its wait allows as long again for each call ahead of it.
    recheck = (wait + OVERSLEPT) * (position if waiter.patient or hold.skip else 1)
    uncertain = hold.uncertain + (0.0 if hold.settled else backlog)
    return replace(hold, wait=wait, queued=True, recheck=recheck, uncertain=uncertain)
