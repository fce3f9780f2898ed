"""A closure for a cause that concerns this process alone, such as its network."""

import threading

from msgspec.structs import replace

from gemini_quota._ledger.ask import Ask, Hold, Urgency
from gemini_quota._ledger.breaker import hold_by, probe_has_passed
from gemini_quota._ledger.refusals import Refusal, closure_after
from gemini_quota._ledger.state import Closure


class LocalClosure:
    """It follows the ledger's circuit breaker, on the monotonic clock."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closure: Closure | None = None

    def admit(self, ask: Ask, now: float) -> Closure | Hold | None:
        """A hold, or the closure if this request is to probe it, or `None` while all is well."""
        with self._lock:
            if self._closure and probe_has_passed(self._closure, ask, now):
                self._closure = None
            if self._closure is None or ask.urgency is Urgency.INSISTENT:
                return None
            if hold := hold_by(self._closure, ask, now):
                return hold
            self._closure = replace(self._closure, probed_at=now)
            return self._closure

    def release(self, probed: object) -> None:
        """Let another probe go, because this one has proved nothing."""
        with self._lock:
            if self._closure and self._closure is probed:
                self._closure = replace(self._closure, probed_at=None)

    def refused(self, ask: Ask, refusal: Refusal, now: float) -> Hold | None:
        with self._lock:
            self._closure = closure_after(self._closure, refusal.diagnosis, ask, refusal, now)
            return hold_by(self._closure, Ask(ask.model, ask.load), now) if self._closure else None

    def answered(self, sent: float) -> None:
        with self._lock:
            if self._closure and sent > self._closure.at:
                self._closure = None
