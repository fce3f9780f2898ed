"""Recent traffic, in buckets, so that its size does not depend on the request rate."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gemini_quota._ledger.remedy import MINUTE

Measure = Literal["requests", "input_tokens"]

WIDTH = 0.5
"""Of a bucket, in seconds."""


class Load(NamedTuple):
    """What traffic counts for against the two minute limits."""

    requests: int
    input_tokens: int

    def of(self, measure: Measure) -> int:
        return self.requests if measure == "requests" else self.input_tokens

    def plus(self, other: "Load") -> "Load":
        return Load(self.requests + other.requests, self.input_tokens + other.input_tokens)

    def times(self, factor: float) -> "Load":
        return Load(math.ceil(self.requests * factor), math.ceil(self.input_tokens * factor))


NO_LOAD = Load(0, 0)


class Bucket(NamedTuple):
    at: float
    """The time of its latest member, so that none is forgotten early."""
    load: Load


Window = tuple[Bucket, ...]
"""Oldest first."""


def add(window: Window, at: float, load: Load, width: float = WIDTH) -> Window:
    """A negative load takes back what was added at the same time."""
    slot = at // width
    end = len(window)
    while end and window[end - 1].at // width > slot:
        end -= 1
    start = end
    if end and window[end - 1].at // width == slot:
        start -= 1
        at, load = max(at, window[start].at), load.plus(window[start].load)
    merged = (Bucket(at, load),) if max(load) > 0 and load.requests >= 0 else ()
    return window[:start] + merged + window[end:]


def after(window: Window, moment: float) -> Window:
    for position, bucket in enumerate(window):
        if bucket.at > moment:
            return window[position:]
    return ()


def total(window: Window, measure: Measure) -> int:
    return sum(bucket.load.of(measure) for bucket in window)


def room(window: Window, measure: Measure, limit: int) -> int:
    return limit - total(window, measure)


def wait_for_room(window: Window, load: Load, limits: Mapping[Measure, int], now: float) -> float:
    """Seconds until `load` fits into the minute. What is over a limit fits an empty one."""
    wait = 0.0
    for measure, limit in limits.items():
        excess = load.of(measure) - room(window, measure, limit)
        for bucket in window:
            if excess <= 0:
                break
            excess -= bucket.load.of(measure)
            wait = max(wait, bucket.at + MINUTE - now)
    return wait
