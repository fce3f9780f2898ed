"""How long a model's requests are silent, and how many more may go beside slow ones."""

import threading
from collections import deque
from typing import NamedTuple

_REMEMBERED = 200
_MARGIN, _FAR_LONGER = 1.2, 1.45
_SHORTEST_PATIENCE = 1.0
_EXTRA_SHARE, _FIRST_EXTRAS, _MOST_EXTRAS = 0.05, 5.0, 50.0


class Speed(NamedTuple):
    """Seconds to an answer, or to a stream's first content."""

    usual: float
    slow: float
    """Enough for nearly every answer."""
    overdue: float


class Silences:
    def __init__(self) -> None:
        self._recent = {kind: deque[float](maxlen=_REMEMBERED) for kind in (False, True)}

    def note(self, seconds: float, *, streaming: bool) -> None:
        self._recent[streaming].append(seconds)

    def speed(self, *, streaming: bool) -> Speed | None:
        if not (times := sorted(self._recent[streaming].copy())):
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

    def spend(self, requests: int = 1) -> bool:
        with self._lock:
            if allowed := self._left >= requests:
                self._left -= requests
            return allowed
