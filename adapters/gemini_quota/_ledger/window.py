"""Amounts over a period. Every limit in the ledger is counted in one of these windows."""

import functools
import math
from enum import StrEnum
from typing import Literal, NamedTuple

from gemini_quota._ledger.midnight import next_midnight, next_month, pacific
from gemini_quota._ledger.remedy import HOUR, MINUTE

Measure = Literal["requests", "input_tokens", "dollars"]


class Load(NamedTuple):
    """What some requests count for, in each measure."""

    requests: int = 0
    input_tokens: int = 0
    dollars: float = 0.0

    def of(self, measure: Measure) -> float:
        amount: float = getattr(self, measure)
        return amount

    def plus(self, other: "Load") -> "Load":
        dollars = round(self.dollars + other.dollars, 9)
        return Load(self.requests + other.requests, self.input_tokens + other.input_tokens, dollars)

    @property
    def traffic(self) -> "Load":
        """The load without its dollars, as a model's minute counts it."""
        return Load(self.requests, self.input_tokens)

    def times(self, factor: float) -> "Load":
        requests, tokens, dollars = (amount * factor for amount in self)
        return Load(math.ceil(requests), math.ceil(tokens), dollars)


class Period(StrEnum):
    """How long a load counts. The first two roll, and days and months are Pacific ones."""

    MINUTE = "minute"
    TEN_MINUTES = "ten minutes"
    DAY = "day"
    MONTH = "month"
    EVER = "ever"

    @property
    def seconds(self) -> float:
        """The length of a rolling period, and 0 for any other."""
        return _ROLLING[self][0] if self in _ROLLING else 0.0

    def end(self, used_at: float) -> float:
        """When a load that was used at this time stops counting."""
        if self in _ROLLING:
            return used_at + self.seconds
        return math.inf if self is Period.EVER else _calendar_end(self, used_at // HOUR)


@functools.lru_cache(maxsize=16)
def _calendar_end(period: Period, hour: float) -> float:
    return (next_midnight if period is Period.DAY else next_month)(hour * HOUR, pacific())


# Each length, and the width of its buckets. A load may count for one width too long.
_ROLLING = {Period.MINUTE: (MINUTE, 0.5), Period.TEN_MINUTES: (10 * MINUTE, 10.0)}


class Bucket(NamedTuple):
    """Loads that stop counting at about the same time. `until` is the latest of those times."""

    until: float
    load: Load


Window = tuple[Bucket, ...]
"""Buckets in the order in which they expire."""


def add(window: Window, period: Period, used_at: float, load: Load) -> Window:
    """The window with this load in it. A negative load takes back what was added for that time."""
    until, width = period.end(used_at), _ROLLING[period][1] if period in _ROLLING else 1.0
    end = len(window)
    while end and window[end - 1].until // width > until // width:
        end -= 1
    start = end
    if end and window[end - 1].until // width == until // width:
        start -= 1
        until, load = max(until, window[start].until), load.plus(window[start].load)
    merged = (Bucket(until, load),) if max(load) > 0 else ()
    return window[:start] + merged + window[end:]


def after(window: Window, moment: float) -> Window:
    """The buckets that still count after this moment."""
    for position, bucket in enumerate(window):
        if bucket.until > moment:
            return window[position:]
    return ()


def total(window: Window, measure: Measure) -> float:
    position = Load._fields.index(measure)
    return sum(bucket.load[position] for bucket in window)


def wait_for_room(window: Window, measure: Measure, size: float, most: float, now: float) -> float:
    """Seconds until the window can take `size` within `most`. An empty window takes any size."""
    excess, wait = total(window, measure) + size - most, 0.0
    for bucket in window:
        if excess <= 0:
            break
        excess, wait = excess - bucket.load.of(measure), bucket.until - now
    return wait
