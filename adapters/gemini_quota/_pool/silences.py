"""How long a model takes to answer, and the allowance for extra requests beside silent ones."""

import threading
from collections import deque
from typing import NamedTuple

_PERCENTILE = 0.95
"""A request is hedged once it is slower than this share of answers (Dean and Barroso, 2013)."""
_HEDGED_SHARE = 1 - _PERCENTILE
_SAMPLE = 500
"""How many answers are kept, which leaves 25 beyond the percentile."""
_MARGIN, _NETWORK_NOISE = 1.2, 1.0
"""A factor and seconds added to the percentile, so that no answer is late when all are alike."""
_FIRST_EXTRAS, _MOST_EXTRAS = 2.0, 50.0
"""The allowance of a new process, and the most that can be saved up for a bad minute."""


class Speed(NamedTuple):
    """Seconds to an answer, or to a stream's first content."""

    usual: float
    slow: float
    """Enough for nearly every answer. A request that is silent for longer is late."""


class Silences:
    """How long one model has lately kept one kind of call waiting."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_SAMPLE)
        self._missed: deque[bool] = deque(maxlen=round(1 / _HEDGED_SHARE))

    def note(self, seconds: float) -> None:
        self._seconds.append(seconds)
        self._missed.append(False)

    def note_miss(self) -> None:
        """Record a request that was given up because it was late, or its deadline had come."""
        self._missed.append(True)

    def speed(self) -> Speed | None:
        if not (times := sorted(self._seconds.copy())):
            return None
        slow = _MARGIN * times[int(_PERCENTILE * len(times))] + _NETWORK_NOISE
        return Speed(times[len(times) // 2], slow)

    def is_unreliable(self) -> bool:
        """Whether the latest request was a miss, or more of them are than hedging allows for."""
        missed = self._missed.copy()
        return sum(missed) > 1 or (bool(missed) and missed[-1])


class ExtraRequests:
    """An allowance, so that a model which is slow for everybody does not get twice the traffic."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._left = _FIRST_EXTRAS

    def earn(self) -> None:
        """Every call adds its share."""
        with self._lock:
            self._left = min(self._left + _HEDGED_SHARE, _MOST_EXTRAS)

    def spend(self) -> bool:
        with self._lock:
            if allowed := self._left >= 1:
                self._left -= 1
            return allowed

    def refund(self) -> None:
        """For an extra request that was not sent, or that overtook an earlier one to its model."""
        with self._lock:
            self._left += 1
