"""Estimating one of Google's limits from refusals, and testing whether it has risen."""

import math

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Bucket, Measure, Window

_ANSWERS_BETWEEN_TESTS = 100
"""A test that fails costs one refusal, so this keeps refusals near one in a hundred."""
SOON = 2 * MINUTE
"""The time between tests of an uncertain limit. A call with the default `max_wait` sees one."""
_LONGEST_BETWEEN_TESTS = 15 * MINUTE
"""Half of a minute limit's memory, so that a limit in use is confirmed before it is forgotten."""
_CLOCK_ERROR = 0.5
"""How far our clock is taken to be from the server's."""


class Estimate(Struct, frozen=True):
    """What is known about one learned limit."""

    stated: float | None = None
    """The figure in the server's error, if it gave one."""
    assumed: float = 0.0
    """The least that we allow ourselves, even if less was seen to pass."""
    seen: float = 0.0
    """The amount that passed in the window of the last refusal, or in a test since."""
    window_start: float = 0.0
    """When the server's window began, judged from the delay in its last refusal."""
    refused_at: float = 0.0
    answers_to_test: int = 0
    tests_passed: int = 0

    @property
    def amount(self) -> float:
        return max(self.assumed, self.seen)

    @property
    def ceiling(self) -> float:
        """The largest request that can ever fit. No wait helps a larger one."""
        return math.inf if self.stated is None else max(self.stated, self.seen)

    @property
    def crowded(self) -> bool:
        """Whether we were refused below the stated limit, as when another client uses the rest."""
        return self.amount < (self.stated or 0)

    @property
    def unsure(self) -> bool:
        return self.crowded or self.stated is None

    def expires(self, measure: Measure) -> float:
        """A minute limit is cheap to learn again. Meeting the spend limit can cost ten minutes."""
        return self.refused_at + (7 * 24 * HOUR if measure == "dollars" else 30 * MINUTE)

    def test_is_due(self, now: float) -> bool:
        longest = SOON if self.unsure else _LONGEST_BETWEEN_TESTS
        return self.answers_to_test <= 0 or now - self.refused_at >= longest

    def as_counted(self, minute: Window, now: float) -> Window:
        """Our rolling minute as the server counts it.

        Where the server's delay ended on the clock's minute, its window is fixed: it forgets all
        traffic then. A wrong guess costs a few refusals, whose delays correct it.
        """
        if self.crowded or (self.window_start + _CLOCK_ERROR) % MINUTE > _CLOCK_ERROR + 0.1:
            return minute
        fixed = (Bucket(until // MINUTE * MINUTE + _CLOCK_ERROR, load) for until, load in minute)
        return tuple(bucket for bucket in fixed if bucket.until > now)

    def recounted(self, sent: float, change: float) -> "Estimate":
        """After a request that was in flight at the refusal used more or less than it reserved."""
        in_flight_then = self.window_start < sent <= self.refused_at
        return replace(self, seen=max(0, self.seen + change)) if in_flight_then else self

    def confirmed(self, sent: float, passed: float | None) -> "Estimate":
        """After an answer. For a test, `passed` is what the window held with it."""
        if sent <= self.refused_at:
            return self
        if passed is None:
            return replace(self, answers_to_test=max(0, self.answers_to_test - 1))
        seen = max(self.seen, passed)
        return replace(self, seen=seen, answers_to_test=0, tests_passed=self.tests_passed + 1)


def revised(
    old: Estimate | None, new: Estimate, *, ours: bool, probe: bool, test: bool
) -> Estimate:
    """Combine what a refusal shows with the old estimate.

    If our own traffic filled the stated limit (`ours`), that limit holds. Otherwise somebody else
    is using it, and we halve our share. A refused probe or test is expected, and lowers nothing.
    """
    if old is None or old.stated != new.stated:
        return new  # Its first test is due at once, which also shows whether the day is spent.
    half = math.ceil(old.amount / 2)
    assumed = min(new.stated or half, old.amount if probe or test else half)
    return replace(
        new,
        assumed=new.stated if new.stated and ours else assumed,
        answers_to_test=old.answers_to_test if probe else _ANSWERS_BETWEEN_TESTS,
    )
