"""What the user has chosen for a call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gemini_quota._values.options import Limits, Shrink

DEFAULT_MAX_WAIT = 130
"""Two full minutes, and the moments that it takes to reopen after each."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """`QuotaGuard` documents these."""

    max_wait: float = DEFAULT_MAX_WAIT
    fallback_after: float | None = None
    wait_for_reset: bool = False
    limits: Mapping[str, Limits] = field(default_factory=dict)
    shrink: Shrink | None = None

    def steps(self, pressure: int) -> int:
        """How many times to halve a request under this pressure."""
        return min(pressure, int(self.shrink.max_steps)) if self.shrink else 0
