"""Where a gatherer's callers wait: who leads, and which rows have just arrived."""

import math
import threading
from collections import OrderedDict, deque

from gemini_quota._batch.rows import Caller, Row
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._runtime.clock import Clock, ring

_QUIET, _LONGEST_GATHERING = 2.0, MINUTE
"""Rows are submitted when none has arrived for two seconds, or the first has waited a minute.
Both are short beside the minutes that any job takes."""


class Lobby:
    """Any thread may use it.

    The first caller on each event loop leads, and so does the first of the threads, because any
    one loop may be blocked. Only the leaders are ever woken.
    """

    def __init__(self, clock: Clock) -> None:
        self._now = clock.monotonic
        self._lock = threading.Lock()
        self._lines: dict[object, OrderedDict[Caller, None]] = {}
        self._arrivals: list[Row] = []
        self._first_arrival = self._last_arrival = math.inf
        self.unanswered: deque[Caller] = deque()
        """The callers that have left without their answers."""

    @property
    def gathering_ends(self) -> float:
        return min(self._last_arrival + _QUIET, self._first_arrival + _LONGEST_GATHERING)

    def join(self, caller: Caller) -> None:
        with self._lock:
            self._lines.setdefault(caller.loop, OrderedDict())[caller] = None
            self._last_arrival = self._now()
            if not self._arrivals:
                self._first_arrival = self._last_arrival
                self._wake_leaders()
            self._arrivals += caller.rows

    def leads(self, caller: Caller) -> bool:
        with self._lock:
            return next(iter(self._lines[caller.loop])) is caller

    def leave(self, caller: Caller, *, answered: bool) -> None:
        with self._lock:
            line, caller.has_left = self._lines[caller.loop], True
            was_leading = next(iter(line)) is caller
            if not answered:
                self.unanswered.append(caller)
            del line[caller]
            if not line:
                del self._lines[caller.loop]
            elif was_leading:
                ring(next(iter(line)).bell)

    def take_arrivals(self) -> list[Row]:
        with self._lock:
            rows, self._arrivals = self._arrivals, []
            self._first_arrival = self._last_arrival = math.inf
        return [row for row in rows if not row.caller.has_left]

    def break_down(self, error: Exception) -> None:
        with self._lock:
            for line in self._lines.values():
                for caller in line:
                    caller.breakdown = error

    def wake(self) -> None:
        """Put the answered callers first, so that each wakes the next one as it leaves.

        Waking thousands at once would stall everything else on their event loop.
        """
        with self._lock:
            for line in self._lines.values():
                for caller in reversed([each for each in line if not each.missing]):
                    line.move_to_end(caller, last=False)
            self._wake_leaders()

    def _wake_leaders(self) -> None:
        for line in self._lines.values():
            ring(next(iter(line)).bell)
