"""Amounts over a period. Every limit in the ledger is counted in one of these windows."""

import functools
import math
from bisect import bisect_right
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
        dollars = self.dollars + other.dollars
        return Load(self[0] + other[0], self[1] + other[1], dollars and round(dollars, 9))

    @property
    def traffic(self) -> "Load":
        """The load without its dollars, as a model's minute counts it."""
        return Load(self.requests, self.input_tokens)

    def times(self, factor: float) -> "Load":
        requests, tokens, dollars = self
        return Load(math.ceil(requests * factor), math.ceil(tokens * factor), dollars * factor)


_ROLLING = {"minute": (MINUTE, 0.5), "ten minutes": (10 * MINUTE, 10.0)}
"""A load may count for one bucket's width too long, which is about a hundredth of its period."""


class Period(StrEnum):
    """How long a load counts. The first two roll, and days and months are Pacific ones."""

    MINUTE = "minute"
    TEN_MINUTES = "ten minutes"
    DAY = "day"
    MONTH = "month"
    EVER = "ever"

    def __init__(self, value: str) -> None:
        self.seconds, self.width = _ROLLING.get(value, (0.0, 1.0))
        """The length of a rolling period (0 for any other), and the width of its buckets."""

    def end(self, used_at: float) -> float:
        """When a load that was used at this time stops counting."""
        if self.seconds:
            return used_at + self.seconds
        return math.inf if self is Period.EVER else _calendar_end(self, used_at // HOUR)


@functools.lru_cache(maxsize=16)
def _calendar_end(period: Period, hour: float) -> float:
    return (next_midnight if period is Period.DAY else next_month)(hour * HOUR, pacific())


class Bucket(NamedTuple):
    """Loads that stop counting at about the same time. `until` is the latest of those times."""

    until: float
    load: Load


Window = tuple[Bucket, ...]
"""Buckets in the order in which they expire."""


def add(window: Window, period: Period, used_at: float, load: Load) -> Window:
    """The window with this load in it. A negative load takes back what was added for that time."""
    return _with(window, Bucket(period.end(used_at), load), period.width, not period.seconds)


def joined(one: Window, other: Window, width: float) -> Window:
    return functools.reduce(lambda window, each: _with(window, each, width, True), other, one)


def _with(window: Window, bucket: Bucket, width: float, takes_credit: bool) -> Window:
    until, load = bucket
    start = end = bisect_right(window, until // width, key=lambda bucket: bucket.until // width)
    if end and window[end - 1].until // width == until // width:
        start -= 1
        until, load = max(until, window[start].until), load.plus(window[start].load)
    merged = (Bucket(until, load),) if max(load) > 0 or (takes_credit and load.dollars) else ()
    return window[:start] + merged + window[end:]


def counting(window: Window, period: Period, now: float) -> Window:
    """The buckets that count now. Those beyond the next period were written under a wrong clock."""
    window = after(window, now)
    if not window or window[-1].until <= period.end(now):
        return window
    return tuple(bucket for bucket in window if bucket.until <= period.end(period.end(now)))


def kept(window: Window, period: Period, now: float) -> Window:
    """The buckets to keep. Some that seem to have expired stay, in case the clock is ahead."""
    if window and period.seconds:
        return after(window, min(now, window[-1].until - period.seconds))
    return window[-len(after(window, now)) - 2 :]


def after(window: Window, moment: float) -> Window:
    """The buckets that still count after this moment."""
    if not window or window[0].until > moment:
        return window
    return window[bisect_right(window, moment, key=lambda bucket: bucket.until) :]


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
