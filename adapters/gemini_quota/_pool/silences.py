"""How long a model's requests are silent, and how many more may go beside slow ones."""

import threading
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import NamedTuple

_REMEMBERED = 500
_MARGIN, _FAR_LONGER = 1.2, 1.55
_SHORTEST_PATIENCE = 1.0
_EXTRA_SHARE, _FIRST_EXTRAS, _MOST_EXTRAS = 0.05, 5.0, 50.0


class Speed(NamedTuple):
    """Seconds to an answer, or to a stream's first content."""

    usual: float
    slow: float
    """Enough for nearly every answer."""
    overdue: float


class Silences:
    """By kind of call, since a stream begins sooner, and a batch's answers are often longer."""

    def __init__(self) -> None:
        self._recent: defaultdict[Hashable, deque[float]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED)
        )

    def note(self, seconds: float, kind: Hashable) -> None:
        self._recent[kind].append(seconds)

    def speed(self, kind: Hashable) -> Speed | None:
        if not (times := sorted(self._recent[kind].copy())):
            return None
        slow = times[int(0.95 * len(times))]
        # A few samples have probably missed the tail.
        overdue = max(_SHORTEST_PATIENCE, slow * (_FAR_LONGER + 4 / len(times)))
        return Speed(times[len(times) // 2], _MARGIN * slow + _SHORTEST_PATIENCE, overdue)


class ExtraRequests:
    """An allowance, so that a model which is slow for everybody does not get twice the traffic."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._left = _FIRST_EXTRAS

    def earn(self) -> None:
        with self._lock:
            self._left = min(self._left + _EXTRA_SHARE, _MOST_EXTRAS)

    def spend(self) -> bool:
        with self._lock:
            if allowed := self._left >= 1:
                self._left -= 1
            return allowed

    def refund(self) -> None:
        with self._lock:
            self._left += 1
