"""This process's calls that wait for a pool: in what order, and who wakes whom.

Only the first call in a line asks the ledger. The rest sleep until they are woken. Within a line,
each party's calls keep their order of arrival, and the party with the least lead goes first. A
party that its own account holds steps aside, so that it keeps nobody else waiting.
"""

import itertools
import math
import threading
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import Claim
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import Party
from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._values.cases import Case

OVERSLEPT = 10.0
"""A task whose loop has stopped never wakes. A waiter that is this late loses its place."""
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
    """It waits for as long as the line moves, so it needs no forecast of its wait."""
    party: Party = field(default_factory=Party)
    is_stranded: Callable[[], bool] = lambda: False
    """Whether its event loop has stopped."""
    order: int = field(default_factory=_arrivals.__next__)
    """Negative for a call that blocks an event loop. It must not wait behind that loop's tasks."""
    wakes_at: float = math.inf
    bell: Bell = field(default_factory=Bell)
    _place: "tuple[WaitQueue, LineName] | None" = None

    def join_line(self, queue: "WaitQueue", name: LineName, hold: Hold, now: float) -> None:
        if self._place != (queue, name):
            self.leave_line()
        self._place = queue, name
        queue.join(name, self, hold, now)

    def leave_line(self) -> None:
        if place := self._place:
            self._place = None
            place[0].leave(place[1], self)

    def is_gone(self, now: float) -> bool:
        return now > self.wakes_at + OVERSLEPT or self.is_stranded()


class _Told(NamedTuple):
    """The hold that a first waiter was last given, and when."""

    hold: Hold
    at: float


@dataclass(slots=True, eq=False)
class _Group:
    """One party's calls in a line."""

    waiters: list[Waiter] = field(default_factory=list)
    load: Load = field(default_factory=Load)

    def position(self, waiter: Waiter) -> int:
        return bisect_left(self.waiters, waiter.order, key=attrgetter("order"))

    def holds(self, waiter: Waiter) -> bool:
        return self.waiters[(at := self.position(waiter)) : at + 1] == [waiter]


@dataclass(slots=True)
class _Line:
    told: _Told
    leads_under: Callable[[Hold], Mapping[str, float]]
    groups: dict[Party, _Group] = field(default_factory=dict)
    """Among parties with equal leads, the one that was served longest ago comes first."""
    aside: dict[Party, _Told] = field(default_factory=dict)
    length: int = 0
    awake: Waiter | None = None

    def first(self) -> Waiter | None:
        leads, best, least = self.leads_under(self.told.hold), None, math.inf
        for party, group in self.groups.items():
            if party not in self.aside and (lead := leads.get(party.tenant, 0.0)) < least:
                best, least = group.waiters[0], lead
                if not lead:
                    break
        return best

    def wake_first(self) -> None:
        if first := self.first():
            self.awake = first
            ring(first.bell)

    def ahead_of(self, waiter: Waiter) -> Waiter | None:
        if (group := self.groups.get(waiter.party)) and group.position(waiter):
            return group.waiters[0]
        if (first := self.first()) is None or first.party == waiter.party:
            return None
        leads = self.leads_under(self.told.hold)
        own, theirs = (leads.get(each.party.tenant, 0.0) for each in (waiter, first))
        return first if theirs <= own else None

    def remove(self, waiter: Waiter) -> None:
        group = self.groups[waiter.party]
        group.waiters.pop(position := group.position(waiter))
        group.load, self.length = group.load.plus(waiter.load.times(-1)), self.length - 1
        if position:
            ring(group.waiters[-1].bell)  # If one gives up, the last should check its wait too.
            return
        del self.groups[waiter.party]
        self.aside.pop(waiter.party, None)
        if group.waiters:
            self.groups[waiter.party] = group


class WaitQueue:
    """`leads` gives the tenants' leads that order a line, given what holds that line."""

    def __init__(self, leads: Callable[[LineName, Hold], Mapping[str, float]]) -> None:
        self._lock = threading.Lock()
        self._lines: dict[LineName, _Line] = {}
        self._leads = leads

    @property
    def length(self) -> int:
        with self._lock:
            return sum(line.length for line in self._lines.values())

    def hold_for(self, name: LineName, waiter: Waiter, now: float) -> Hold | None:
        """The wait to expect, or `None` if nobody is ahead."""
        with self._lock:
            if (line := self._lines.get(name)) and waiter.order > 0:
                while (other := line.ahead_of(waiter)) and other.is_gone(now):
                    line.remove(other)
                    line.wake_first()
                if other:
                    return _forecast(line, waiter, now)
            # A normal call that waits for a request to end gets the next free slot.
            for other_name, line in self._lines.items() if name.background else ():
                rival = other_name.model == name.model and not other_name.background
                first = rival and not line.told.hold.wait and line.first()
                if first and not first.is_gone(now):
                    return Hold(Case.BACKGROUND, 0.0, 1.0)
            return None

    def behind(self, name: LineName, waiter: Waiter) -> Claim | None:
        """The calls of the waiter's own party that wait behind it."""
        with self._lock:
            group = self._lines[name].groups.get(waiter.party) if name in self._lines else None
            if group is None or len(group.waiters) <= (inside := group.holds(waiter)):
                return None
            load = group.load.plus(waiter.load.times(-1)) if inside else group.load
            return Claim(group.waiters[inside].arrived, group.waiters[-1].arrived, load)

    def join(self, name: LineName, waiter: Waiter, hold: Hold, now: float) -> None:
        """Take or keep a place in line."""
        with self._lock:
            line = self._lines.setdefault(name, _Line(_Told(hold, now), partial(self._leads, name)))
            group = line.groups.setdefault(waiter.party, _Group())
            if is_new := not group.holds(waiter):
                group.waiters.insert(group.position(waiter), waiter)
                group.load, line.length = group.load.plus(waiter.load), line.length + 1
                if group.waiters[-1] is not waiter and not waiter.patient:
                    ring(group.waiters[-1].bell)  # Its wait has just grown.
            if group.waiters[0] is not waiter:
                return
            line.aside.pop(waiter.party, None)
            if hold.by_account:
                line.aside[waiter.party] = _Told(hold, now)
            elif not hold.queued:
                _tell(line, waiter, hold, now)
            if hold.by_account or line.first() is waiter:
                if is_new or hold.queued:
                    ring(waiter.bell)  # Nobody could wake it for what changed since it asked.
                line.awake = line.awake if hold.by_account else waiter
            if line.first() is not line.awake:
                line.wake_first()

    def leave(self, name: LineName, waiter: Waiter) -> None:
        with self._lock:
            line = self._lines.get(name)
            group = line.groups.get(waiter.party) if line else None
            if line and group and group.holds(waiter):
                was_first_of_party = group.waiters[0] is waiter
                line.remove(waiter)
                if not line.length:
                    del self._lines[name]
                    self._wake(waiter.party)
                elif was_first_of_party:
                    line.wake_first()

    def wake(self, party: Party | None = None) -> None:
        """Wake the first call of each line, and of this party if its own account holds it."""
        with self._lock:
            self._wake(party)

    def _wake(self, party: Party | None) -> None:
        for line in self._lines.values():
            line.wake_first()
            if party in line.aside:
                ring(line.groups[party].waiters[0].bell)


def _tell(line: _Line, first: Waiter, hold: Hold, now: float) -> None:
    old, line.told = line.told.hold, _Told(hold, now)
    if (hold.cause.kind, len(hold.limits)) != (old.cause.kind, len(old.limits)):
        # The others chose to wait on a forecast that no longer stands.
        for group in line.groups.values():
            for other in group.waiters:
                if not (other.patient or other is first):
                    ring(other.bell)


def _forecast(line: _Line, waiter: Waiter, now: float) -> Hold:
    """The first waiter's hold, plus a period for each full window of calls ahead."""
    group = line.groups.get(waiter.party) or _Group([waiter], waiter.load)
    own, rivals = group.position(waiter), len(line.groups) - (waiter.party in line.groups)
    hold, told_at = line.aside.get(waiter.party, line.told) if own else line.told
    # Each other party gets one turn for each of this party's.
    others = line.length - len(group.waiters) * (waiter.party in line.groups)
    ahead = own + min(others, (own + 1) * rivals)
    needed = group.load.times(ahead / len(group.waiters)).plus(waiter.load)
    periods = (
        limit.period.seconds * min(ahead, math.ceil(needed.of(limit.measure) / limit.amount) - 1)
        for limit in hold.limits
    )
    backlog = 0.0 if waiter.patient else max([0.0, *periods])
    wait = max(0.0, told_at + hold.wait - now) + backlog
    # A waiter with no limit on its wait allows as long again for each call ahead of it.
    unhurried = waiter.patient or hold.skip or hold.lacks_room
    recheck = (wait + OVERSLEPT) * (ahead if unhurried else 1)
    uncertain = hold.uncertain + (0.0 if hold.certain else backlog)
    return replace(hold, wait=wait, queued=True, recheck=recheck, uncertain=uncertain)
