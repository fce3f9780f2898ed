"""This process's recent requests to one model, and how many it may have in flight."""

import math
import threading
from collections import deque
from dataclasses import dataclass
from itertools import islice, takewhile

from gemini_quota._ledger import health
from gemini_quota._ledger.remedy import HOUR, MINUTE, Remedy
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind

_REMEMBERED = 200
_RECENT = 100
_FIRST_BURST = 500
"""Background requests in flight. More would run a process out of sockets before any answer."""
_LOAD_MEMORY = 5 * MINUTE
# At its capacity, one request in so many, or one in so many seconds, tests whether that has risen.
_TEST_EVERY, _TEST_AFTER = 10, 2.0


@dataclass(slots=True, eq=False)
class Slot:
    """One request's place among those in flight, and then its record."""

    taken: float
    others: int
    """How many were being served when it was sent."""
    call: int
    fate: health.Fate = "pending"


@dataclass(frozen=True, slots=True)
class _Ramp:
    began: float
    answers: int
    cause: Diagnosis


class Traffic:
    """Times are monotonic."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: deque[Slot] = deque()
        self._in_flight: set[Slot] = set()
        self._refusal_times: deque[tuple[Kind, float]] = deque(maxlen=20)
        self._capacity: int | None = None
        self._capacity_cause = Diagnosis(Kind.UNKNOWN_429)
        self._tested_at = 0.0
        self._since_test = 0
        self._ramp: _Ramp | None = None
        self._answers = self._answers_when_idle = 0
        self.answered_at = -math.inf
        self.timed_out_at = -math.inf

    @property
    def refusal_times(self) -> dict[Kind, float]:
        """The longest that each kind of refusal has lately taken."""
        return dict(sorted(self._refusal_times.copy()))

    def take(self, call: int, now: float, *, background: bool) -> Slot | Diagnosis:
        """A slot, or why there is none until a request ends or a second has passed."""
        with self._lock:
            in_flight = len(self._in_flight)
            if not in_flight:
                self._answers_when_idle = self._answers
            most = _FIRST_BURST + (self._answers - self._answers_when_idle) / 10
            if background and in_flight >= most:
                return Case.BACKGROUND.diagnosis
            if (
                ramp := self._ramp
            ) and in_flight >= 2 + self._answers - ramp.answers + now - ramp.began:
                return ramp.cause
            if self._capacity is not None and in_flight >= self._capacity:
                if self._since_test < _TEST_EVERY and now < self._tested_at + _TEST_AFTER:
                    return self._capacity_cause
                self._tested_at, self._since_test = now, 0
                self._measure_capacity(now)
            self._since_test += 1
            slot = Slot(now, in_flight, call)
            self._in_flight.add(slot)
            self._slots.append(slot)
            self._forget_old(now)
            return slot

    def give_back(self, slot: Slot) -> None:
        """It was not used, or its request says nothing about the model's health."""
        with self._lock:
            if self._end_unserved(slot):
                self._slots.remove(slot)

    def answered(self, slot: Slot, now: float) -> None:
        with self._lock:
            self._in_flight.discard(slot)
            slot.fate, self.answered_at = "answered", now
            self._answers += 1

    def refused(self, slot: Slot, cause: Diagnosis, remedy: Remedy, now: float) -> bool:
        """Returns whether the model is down."""
        with self._lock:
            self._end_unserved(slot)
            slot.fate = "refused"
            if remedy.may_depend_on_load:
                self._capacity_cause = cause
                self._measure_capacity(now)
                if self._capacity is not None and self._in_flight:
                    return False
            down = health.is_down(
                [(each.fate, each.call) for each in self._slots], len(self._in_flight)
            )
            if down:
                # An outage says nothing about how often the model fails while it is up.
                while self._slots and self._slots[-1].fate != "answered":
                    self._slots.pop()
            return down

    def note_refusal_time(self, kind: Kind, seconds: float) -> None:
        self._refusal_times.append((kind, seconds))

    def start_slowly(self, cause: Diagnosis, now: float) -> None:
        """From two requests at a time, with one more for each answer and each second."""
        self._ramp = _Ramp(now, self._answers, cause)

    def forget(self) -> None:
        with self._lock:
            self._slots.clear()
            self._capacity = self._ramp = None

    def _end_unserved(self, slot: Slot) -> bool:
        """The requests sent after it had one fewer beside them. Returns whether it is on record."""
        self._in_flight.discard(slot)
        later = list(takewhile(lambda other: other is not slot, reversed(self._slots)))
        for other in later:
            other.others = max(0, other.others - 1)
        return len(later) < len(self._slots)

    def _measure_capacity(self, now: float) -> None:
        recent = islice(reversed(self._slots), _RECENT + len(self._in_flight))
        self._capacity = health.capacity(
            (slot.others, slot.fate == "refused")
            for slot in recent
            if now - slot.taken < _LOAD_MEMORY
        )

    def _forget_old(self, now: float) -> None:
        most = _REMEMBERED + 3 * len(self._in_flight)
        while len(self._slots) > most or now - self._slots[0].taken > HOUR:
            self._slots.popleft()
