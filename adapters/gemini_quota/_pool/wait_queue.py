"""This process's calls that wait for a pool: in what order, and who wakes whom.

Only the first call in a line asks the ledger. The rest sleep until they are woken. Within a line,
each tenant's calls keep their order of arrival, and the tenant with the least lead goes first.

A call that an account holds, such as its tenant's or its job's, steps aside into a *narrower* line,
of only the calls that have that account. So it keeps nobody else waiting, and however many wait for
one account, only one of them asks it. It keeps that place while it also waits in a wider line.
"""

import itertools
import math
import threading
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import Claim
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import Accounts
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
    accounts: Accounts = ()

    @classmethod
    def of(cls, ask: Ask, accounts: Accounts = ()) -> "LineName":
        size = math.ceil(math.log(max(1.0, ask.load.input_tokens / _SMALL_PROMPT), _SIZE_STEP))
        return cls(ask.model, size, ask.limits, ask.background, ask.variant, accounts)


@dataclass(slots=True, eq=False)
class Waiter:
    """One call. Its times are monotonic."""

    arrived: float
    load: Load
    patient: bool = False
    """It waits for as long as the line moves, so it needs no forecast of its wait."""
    tenant: str = ""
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


@dataclass(slots=True, eq=False)
class _Group:
    """One tenant's calls in a line."""

    waiters: list[Waiter] = field(default_factory=list)
    load: Load = field(default_factory=Load)

    def position(self, waiter: Waiter) -> int:
        return bisect_left(self.waiters, waiter.order, key=attrgetter("order"))

    def holds(self, waiter: Waiter) -> bool:
        return self.waiters[(at := self.position(waiter)) : at + 1] == [waiter]


@dataclass(slots=True)
class _Line:
    hold: Hold
    """What its first waiter was last told, at the time `told_at`."""
    told_at: float
    leads_under: Callable[[Hold], Callable[[str], float]]
    groups: OrderedDict[str, _Group] = field(default_factory=OrderedDict)
    """Among tenants with equal leads, the one that was served longest ago comes first."""
    length: int = 0
    awake: Waiter | None = None

    def first(self) -> Waiter | None:
        lead_of, best, least = self.leads_under(self.hold), None, math.inf
        for tenant, group in self.groups.items():
            if (lead := lead_of(tenant)) < least:
                best, least = group.waiters[0], lead
                if not lead:
                    break
        return best

    def wake_first(self) -> None:
        if first := self.first():
            self.awake = first
            ring(first.bell)

    def ahead_of(self, waiter: Waiter) -> Waiter | None:
        if (group := self.groups.get(waiter.tenant)) and group.position(waiter):
            return group.waiters[0]
        if (first := self.first()) is None or first.tenant == waiter.tenant:
            return None
        lead_of = self.leads_under(self.hold)
        return first if lead_of(first.tenant) <= lead_of(waiter.tenant) else None

    def join(self, waiter: Waiter, hold: Hold, now: float) -> None:
        group = self.groups.setdefault(waiter.tenant, _Group())
        if is_new := not group.holds(waiter):
            group.waiters.insert(group.position(waiter), waiter)
            group.load, self.length = group.load.plus(waiter.load), self.length + 1
            if group.waiters[-1] is not waiter and not waiter.patient:
                ring(group.waiters[-1].bell)  # Its wait has just grown.
        if group.waiters[0] is not waiter:
            return
        if not hold.queued:
            _tell(self, waiter, hold, now)
        if self.first() is waiter:
            if is_new or hold.queued:
                ring(waiter.bell)  # Nobody could wake it for what changed since it asked.
            self.awake = waiter
        elif self.first() is not self.awake:
            self.wake_first()

    def leave(self, waiter: Waiter) -> None:
        if not ((group := self.groups.get(waiter.tenant)) and group.holds(waiter)):
            return
        group.waiters.pop(position := group.position(waiter))
        group.load, self.length = group.load.plus(waiter.load.times(-1)), self.length - 1
        if position:
            ring(group.waiters[-1].bell)  # If one gives up, the last should check its wait too.
            return
        self.groups.move_to_end(waiter.tenant)
        if not group.waiters:
            self.groups.popitem()
        self.wake_first()


class WaitQueue:
    """`leads` gives the tenants' leads that order a line, given what holds that line."""

    def __init__(self, leads: Callable[[LineName, Hold], Callable[[str], float]]) -> None:
        self._lock = threading.Lock()
        self._lines: dict[Accounts, dict[LineName, _Line]] = {}
        """By the accounts that all of a line's calls have. Those that the pool holds have none."""
        self._leads = leads

    @property
    def length(self) -> int:
        with self._lock:
            return sum(line.length for lines in self._lines.values() for line in lines.values())

    def hold_for(self, name: LineName, waiter: Waiter, now: float) -> Hold | None:
        """The wait to expect, or `None` if nobody is ahead."""
        with self._lock:
            forecasts = []
            for line in self._found(name) if waiter.order > 0 else ():
                while (other := line.ahead_of(waiter)) and other.is_gone(now):
                    line.leave(other)
                forecasts += [_forecast(line, waiter, now)] if other else []
            if forecasts:
                return max(forecasts, key=attrgetter("wait"))
            # A normal call that waits for a request to end gets the next free slot.
            for other_name, line in self._lines.get((), {}).items() if name.background else ():
                rival = other_name.model == name.model and not other_name.background
                first = rival and not line.hold.wait and line.first()
                if first and not first.is_gone(now):
                    return Hold(Case.BACKGROUND, 0.0, 1.0)
            return None

    def behind(self, name: LineName, waiter: Waiter) -> Claim | None:
        """The calls of the waiter's own tenant that wait behind it."""
        with self._lock:
            for line in reversed(self._found(name)):
                group = line.groups.get(waiter.tenant)
                if group and len(group.waiters) > (inside := group.holds(waiter)):
                    load = group.load.plus(waiter.load.times(-1)) if inside else group.load
                    return Claim(group.waiters[inside].arrived, group.waiters[-1].arrived, load)
            return None

    def join(self, name: LineName, waiter: Waiter, hold: Hold, now: float) -> None:
        """Take or keep a place in the line for this hold, and leave any that is wider."""
        names = _ever_wider(name)
        at = name.accounts.index(hold.account) if hold.account in name.accounts else len(names) - 1
        with self._lock:
            self._leave(names[at + 1 :], waiter)
            new = _Line(hold, now, partial(self._leads, name))
            lines = self._lines.setdefault(names[at].accounts, {})
            lines.setdefault(names[at], new).join(waiter, hold, now)

    def leave(self, name: LineName, waiter: Waiter) -> None:
        with self._lock:
            self._leave(_ever_wider(name), waiter)

    def wake(self, accounts: Accounts = ()) -> None:
        """Wake the first call of each line that the pool or these accounts hold."""
        with self._lock:
            self._wake(accounts)

    def _wake(self, accounts: Accounts) -> None:
        for at in range(len(accounts) + 1) if self._lines else ():
            for line in self._lines.get(accounts[at:], {}).values():
                line.wake_first()

    def _found(self, name: LineName) -> list[_Line]:
        names = _ever_wider(name) if self._lines else ()
        return list(filter(None, (self._lines.get(n.accounts, {}).get(n) for n in names)))

    def _leave(self, names: list[LineName], waiter: Waiter) -> None:
        for name in names:
            if line := (lines := self._lines.get(name.accounts, {})).get(name):
                line.leave(waiter)
                if not line.length:
                    del lines[name]
                    self._wake(name.accounts)
                if not lines:
                    del self._lines[name.accounts]


def _ever_wider(name: LineName) -> list[LineName]:
    return [name._replace(accounts=name.accounts[at:]) for at in range(len(name.accounts) + 1)]


def _tell(line: _Line, first: Waiter, hold: Hold, now: float) -> None:
    old, line.hold, line.told_at = line.hold, hold, now
    if (hold.cause.kind, len(hold.limits)) != (old.cause.kind, len(old.limits)):
        # The others chose to wait on a forecast that no longer stands.
        for group in line.groups.values():
            for other in group.waiters:
                if not (other.patient or other is first):
                    ring(other.bell)


def _forecast(line: _Line, waiter: Waiter, now: float) -> Hold:
    """The first waiter's hold, plus a period for each full window of calls ahead."""
    group = line.groups.get(waiter.tenant) or _Group([waiter], waiter.load)
    own, rivals = group.position(waiter), len(line.groups) - (waiter.tenant in line.groups)
    hold, told_at = line.hold, line.told_at
    # Each other tenant gets one turn for each of this tenant's.
    others = line.length - len(group.waiters) * (waiter.tenant in line.groups)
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
