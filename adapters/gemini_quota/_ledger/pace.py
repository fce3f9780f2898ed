"""Learning a minute limit from refusals, and testing whether it still holds."""

import math

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.window import Load, Measure, Window, after, total

# A test that fails costs one refusal, so this keeps refusals near one in a hundred.
_ANSWERS_BETWEEN_TESTS = 100
_LONGEST_BETWEEN_TESTS = 15 * MINUTE
_BETWEEN_TESTS_WHEN_UNSURE = 2 * MINUTE

MEMORY = 30 * MINUTE
"""A limit that no refusal has confirmed for this long is forgotten."""

BLUR = 2.0
"""How far our record of when a request counted may be from the server's."""

_LEAST_OF_ESTIMATE = 0.8

# Seconds into the clock's minute over which a fixed window's last minute is forgotten. It goes
# slowly at first, so that if the window slides after all, few requests are refused.
_FORGET_FROM, _FORGET_BY = 0.5, 3.5


class Pace(Struct, frozen=True):
    """One learned limit of one model."""

    stated: int | None
    assumed: int
    """What we take on trust where we saw less."""
    seen: int
    """What was not refused in the window of the last refusal, or in a test since."""
    window_start: float
    refused_at: float
    answers_to_test: int = 0
    tests_passed: int = 0

    @property
    def limit(self) -> int:
        return max(self.assumed, self.seen)

    @property
    def crowded(self) -> bool:
        return self.limit < (self.stated or 0)

    @property
    def unsure(self) -> bool:
        """Another client may be using the rest of the limit, and may leave."""
        return self.crowded or self.stated is None

    @property
    def negligible(self) -> int:
        return self.limit // 20

    @property
    def fixed(self) -> bool:
        """The server's delay ended on the clock's minute, so its window probably begins there."""
        return not self.crowded and (self.window_start + 0.5) % MINUTE < 0.6

    def counted(self, window: Window, now: float) -> Window:
        """What of our last minute the server still counts."""
        if not self.fixed:
            return window
        forgotten = min(max(now % MINUTE - _FORGET_FROM, 0) / (_FORGET_BY - _FORGET_FROM), 1) ** 2
        return after(window, now - now % MINUTE - MINUTE * (1 - forgotten))

    def longest_wait(self, now: float) -> float:
        """Until a fixed window next has more room."""
        if not self.fixed:
            return MINUTE + BLUR
        return 0.25 if now % MINUTE < _FORGET_BY else MINUTE - now % MINUTE + _FORGET_FROM

    def test_due(self, now: float) -> bool:
        return self.answers_to_test == 0 or self.test_is_overdue(now)

    def test_is_overdue(self, now: float) -> bool:
        longest = _BETWEEN_TESTS_WHEN_UNSURE if self.unsure else _LONGEST_BETWEEN_TESTS
        return self.tests_passed > 0 or now - self.refused_at >= longest

    def may_test(self, window: Window, measure: Measure, size: int, now: float) -> bool:
        """Whether to send past the limit. Each test that passes allows one more at a time."""
        used = total(window, measure)
        # The server may already have dropped these, and then a pass would prove nothing.
        leaving = used - total(after(window, now - MINUTE + BLUR), measure)
        return (
            self.test_due(now)
            and leaving <= self.negligible
            and used <= self.limit + size * self.tests_passed
        )

    @property
    def ceiling(self) -> float:
        """What even an empty window does not hold."""
        return math.inf if self.stated is None else max(self.stated, self.seen)


def never_fits(load: Load, measure: Measure, ceiling: float) -> bool:
    """One prompt gets the benefit of the doubt about its size. A batch is cheap to divide."""
    doubtful = measure == "input_tokens" and load.requests == 1
    return load.of(measure) * (_LEAST_OF_ESTIMATE if doubtful else 1) > ceiling


def learn(
    old: Pace | None,
    *,
    stated: int | None,
    seen: int,
    explained: bool,
    window_start: float,
    now: float,
    probe: bool,
    test: bool,
) -> Pace:
    """The pace after a refusal, which our own traffic may have `explained`.

    The refusal of a probe or a test says nothing against the old limit.
    """
    if old is None or old.stated != stated:
        # The first test comes in the next window: it is how we learn that the day is spent, too.
        return Pace(stated, stated or 0, seen, window_start, now)
    half = (old.limit + 1) // 2
    assumed = min(stated or half, old.limit if probe or test else half)
    if stated and explained:
        assumed = stated
    answers_to_test = old.answers_to_test if probe else _ANSWERS_BETWEEN_TESTS
    return Pace(stated, assumed, seen, window_start, now, answers_to_test)


def recount(pace: Pace, sent: float, change: int) -> Pace:
    """A request that was in flight at the refusal has counted for more or less than was booked."""
    if pace.window_start < sent <= pace.refused_at:
        return replace(pace, seen=max(0, pace.seen + change))
    return pace


def confirm(pace: Pace, size: int, answers: int, sent: float, on_top_of: int | None) -> Pace:
    """The pace after so many answers. A test was sent `on_top_of` a full window."""
    if sent <= pace.refused_at:
        return pace
    if on_top_of is None:
        return replace(pace, answers_to_test=max(0, pace.answers_to_test - answers))
    seen = max(pace.seen, on_top_of + size)
    return replace(pace, seen=seen, answers_to_test=0, tests_passed=pace.tests_passed + 1)
