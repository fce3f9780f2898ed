"""What a call is prepared to wait for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gemini_quota._call.policy import Policy
from gemini_quota._ledger.admission import Hold
from gemini_quota._ledger.remedy import HOUR, REMEDIES
from gemini_quota._values.diagnosis import Kind

_LONGEST_FOR_RESET = 49 * HOUR
"""Both midnights, with room for a reset that is late."""
_SLACK = 0.001


@dataclass(slots=True)
class Patience:
    """Each method returns how long to sleep before asking again, or `None` not to wait."""

    policy: Policy
    renews: bool
    """Progress by others restores its `max_wait`, so any wait within that is worth starting."""
    waited: float = 0.0
    spent: float = 0.0
    """What of `waited` counts against `max_wait`."""

    def before_next_model(self, hold: Hold, waited_here: float) -> float | None:
        if hold.skip:
            return None
        seconds, after = self._within_max_wait(hold), self.policy.fallback_after
        if seconds is None or after is None:
            return seconds
        return (sooner := _sleep(hold, after - waited_here)) and min(sooner, seconds)

    def as_last_resort(self, hold: Hold) -> float | None:
        probe_in_flight = hold.wait == 0
        if REMEDIES[hold.cause.kind].passes or probe_in_flight:
            return self._within_max_wait(hold)
        return None

    def for_reset(self, hold: Hold, holds: Sequence[Hold]) -> float | None:
        """Only when no model is out for a lesser reason."""
        lesser = any(REMEDIES[other.cause.kind].passes for other in holds)
        if self.policy.wait_for_reset and hold.cause.kind is Kind.DAILY_QUOTA and not lesser:
            return _sleep(hold, _LONGEST_FOR_RESET - self.waited)
        return None

    def _within_max_wait(self, hold: Hold) -> float | None:
        if self.renews and hold.wait < self.policy.max_wait:
            hold = replace(hold, wait=0.0)
        return _sleep(hold, self.policy.max_wait - self.spent)


def _sleep(hold: Hold, left: float) -> float | None:
    return max(min(hold.recheck, left), _SLACK) if left - hold.wait > _SLACK else None
