"""What this process has noticed about a model, apart from its quota."""

import functools
from dataclasses import dataclass, field

from gemini_quota._values.route import Thinking

# Below this, a request's fixed overhead swamps the ratio.
_TELLING_SIZE = 500


@dataclass(slots=True)
class Notes:
    token_ratio: float | None = None
    """Tokens that the server counts for each one that we estimate."""
    rejected_thinking: set[Thinking] = field(default_factory=set)
    rejects_cap: bool = False
    slow: bool = False
    """It has answered after more silence than the default timeout allows."""

    def corrected(self, estimate: int) -> int:
        return round(estimate * (self.token_ratio or 1.0))

    def calibrate(self, estimate: int, reported: int) -> None:
        if estimate >= _TELLING_SIZE and reported:
            ratio = min(max(reported / estimate, 0.25), 4.0)
            self.token_ratio = 0.7 * (self.token_ratio or ratio) + 0.3 * ratio


@functools.lru_cache(maxsize=4096)
def notes_on(credential: str, model: str) -> Notes:
    return Notes()
