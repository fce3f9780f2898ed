"""This process's recent requests to one model, and its limit on how many may be in flight.

There is no concurrency limit until one of two things sets it:

- The model refuses requests under load. The limit drops to the load at which `health.capacity`
  finds that refusals begin. As in TCP's CUBIC, it begins just below that level, stays near it for
  a while and then rises ever faster. So a capacity that holds costs few refusals, and one that has
  grown is soon found.
- A spend limit reopens. Spending shows only when answers end, so the limit begins at two and rises
  with each answer, as in TCP's slow start.
"""

import math
import threading
from collections import deque
from dataclasses import dataclass
from itertools import takewhile

from gemini_quota._ledger import health
from gemini_quota._ledger.ask import Hold
from gemini_quota._ledger.remedy import HOUR, Remedy
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind

_SAMPLE = 200
"""How many ended requests are kept, which gives a failure rate to within a few percent."""
_SHORTEST_ROUND = 10
"""The limit is tested at most once in this many answers, which bounds the refusals."""
_STEP = 0.03
"""The share of a capacity by which the limit dips and then tests. It is the throughput given up."""
_FIRST_BURST = 500
"""Background requests in flight before any answer. It is half the usual limit on open files."""


@dataclass(slots=True, eq=False)
class Slot:
    """One request's place among those in flight, and afterwards its record."""

    taken: float
    load: int
    """How many other requests were being served when it was sent."""
    call: int
    fate: health.Fate = "pending"


@dataclass(slots=True)
class _ConcurrencyLimit:
    cause: Diagnosis
    level: int
    since: float
    slow_start: bool = False
    answers: int = 0

    def at(self, now: float) -> int:
        # A second counts as an answer, so that requests which hang cannot keep the limit down.
        progress = self.answers + now - self.since
        if self.slow_start:
            return self.level + int(progress)
        rounds = progress / max(self.level, _SHORTEST_ROUND)
        return max(1, round(self.level + max(1, _STEP * self.level) * (rounds - 1) ** 3))


class Traffic:
    """All times are monotonic."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: deque[Slot] = deque()
        self._in_flight: set[Slot] = set()
        self.refusal_times: deque[tuple[Kind, float]] = deque(maxlen=20)
        """How long the latest refusals have taken to arrive."""
        self._limit: _ConcurrencyLimit | None = None
        self._answers_since_idle = 0
        self.answers, self.dollars = 0, 0.0
        """How many answers the model has given this process, and what they cost."""
        self.answered_at = -math.inf
        self.timed_out_at = -math.inf
        self._first_refused_at = -math.inf

    @property
    def is_idle(self) -> bool:
        return not self._in_flight

    def take(self, call: int, now: float, *, background: bool) -> Slot | Hold:
        """A slot, or a hold that lasts until a request ends, or for a second."""
        with self._lock:
            if not (in_flight := len(self._in_flight)):
                self._answers_since_idle = 0
            if (
                background
                and in_flight >= _FIRST_BURST + self._answers_since_idle / _SHORTEST_ROUND
            ):
                return Hold(Case.BACKGROUND.diagnosis, 0.0, 1.0)
            if self._limit and in_flight >= self._limit.at(now):
                return Hold(self._limit.cause, 0.0, 1.0)
            slot = Slot(now, in_flight, call)
            self._in_flight.add(slot)
            self._slots.append(slot)
            self._forget_old(now)
            return slot

    def give_back(self, slot: Slot) -> None:
        """Drop a slot that was not used, or whose request says nothing about the model's health."""
        with self._lock:
            if self._end_unserved(slot):
                self._slots.remove(slot)

    def answered(self, slot: Slot, now: float, dollars: float) -> None:
        with self._lock:
            self._in_flight.discard(slot)
            slot.fate, self.answered_at = "answered", now
            self._answers_since_idle += 1
            self.answers, self.dollars = self.answers + 1, self.dollars + dollars
            if self._limit:
                self._limit.answers += 1

    def refused(self, slot: Slot, cause: Diagnosis, remedy: Remedy, now: float) -> bool:
        """Record a failure that names no limit. Returns whether the model is down."""
        with self._lock:
            self._end_unserved(slot)
            slot.fate = "refused"
            under_load = remedy.may_depend_on_load and bool(self._in_flight)
            if under_load and (level := self._capacity(slot, now)) is not None:
                if slot.load >= level:
                    self._limit = _ConcurrencyLimit(cause, level, now)
                return False
            requests = [(each.fate, each.call) for each in self._slots]
            if not health.is_down(requests, len(self._in_flight)):
                return False
            # A sudden drop in capacity looks the same, and another burst would only repeat it.
            # If nothing was answered under the last limit either, load is not the cause.
            if under_load and (not self._limit or self._limit.answers):
                self._limit = _ConcurrencyLimit(cause, slot.load, now)
            # An outage says nothing about how often the model fails while it is up.
            while self._slots and self._slots[-1].fate != "answered":
                self._slots.pop()
            return True

    def refused_for(self, now: float) -> float:
        """Note a refusal. Returns the seconds for which there have been refusals and no answer."""
        if self._first_refused_at <= self.answered_at:
            self._first_refused_at = now
        return now - self._first_refused_at

    def start_slowly(self, cause: Diagnosis, now: float) -> None:
        self._limit = _ConcurrencyLimit(cause, 2, now, slow_start=True)

    def forget(self) -> None:
        with self._lock:
            self._slots.clear()
            self._limit = None

    def _capacity(self, refused: Slot, now: float) -> int | None:
        # Requests that were sent later have had no time to be refused, so they are left out.
        requests = [*takewhile(lambda other: other is not refused, self._slots), refused]
        limited = self._limit is not None and refused.load >= self._limit.at(now) / 2
        return health.capacity(((each.load, each.fate) for each in requests), suspected=limited)

    def _end_unserved(self, slot: Slot) -> bool:
        """Take a request out of the load of later ones. Returns whether it is on record."""
        self._in_flight.discard(slot)
        later = list(takewhile(lambda other: other is not slot, reversed(self._slots)))
        for other in later:
            other.load = max(0, other.load - 1)
        return len(later) < len(self._slots)

    def _forget_old(self, now: float) -> None:
        # Under heavy load the sample must reach back past the requests that have no outcome yet.
        most = _SAMPLE + 3 * len(self._in_flight)
        while len(self._slots) > most or now - self._slots[0].taken > HOUR:
            self._slots.popleft()
