"""One call's dealings with one model."""

from dataclasses import replace
from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._call.notes import notes_on
from gemini_quota._call.policy import Policy
from gemini_quota._ledger.admission import Admission, Hold, Ticket
from gemini_quota._ledger.remedy import REMEDIES, Remedy
from gemini_quota._ledger.window import Load
from gemini_quota._pool.wait_queue import Waiter
from gemini_quota._shrink.settings import lacks_cache
from gemini_quota._values.diagnosis import Diagnosis, Kind

_NO_CAUSE = Diagnosis(Kind.OTHER)
_NO_CACHE = (
    "it cannot use the request's cached content, which belongs to another model",
    "Give it a cache of its own.",
)
_TOO_LARGE = (
    "the request alone is larger than its minute limit",
    "Shorten the request, or add a model with a higher limit.",
)


class Lane:
    def __init__(self, policy: Policy, exchange: Exchange[Any], estimate: int, index: int) -> None:
        route, first = exchange.routes[index], exchange.routes[0]
        self.index = index
        self.route = route
        self.model = route.bucket
        self.ledger = policy.ledger(policy.pool_of(route.account, first.account))
        self.lobby = self.ledger.lobby
        self.notes = notes_on(route.account.credential, route.name)
        self._requests = exchange.requests
        self._estimate = estimate
        self._ask = policy.ask(route, self.load)
        self.line = self._ask.line

        self.cause = _NO_CAUSE
        """Why it has not answered, as far as we last heard."""
        self.hold: Hold | None = None
        self.error: Exception | None = None
        self.excuse = _NO_CACHE if lacks_cache(route, first) else None
        """A cause and its advice, where the cause is not an error of the server's."""
        self.done = self.excuse is not None
        self.waited = 0.0
        self.failures = 0
        """Errors in a row that have the same remedy."""
        self._failing: Remedy | None = None
        self._failing_since = 0.0
        self._not_before = 0.0
        self._closures = 0

    @property
    def tokens(self) -> int:
        return self.notes.corrected(self._estimate)

    @property
    def load(self) -> Load:
        return Load(self._requests, self.tokens)

    def ask(self, waiter: Waiter, now: float) -> Admission:
        """A ticket comes with a slot in the lobby, which `release` gives back."""
        if self.backing_off(now):
            return Hold(self.cause, self._not_before - now, self._not_before - now, alone=True)
        ask = self._ask
        if ask.load.input_tokens != self.tokens:  # Answers since have corrected the estimate.
            ask = self._ask = replace(ask, load=self.load)
        if hold := self.lobby.enter(self.line, waiter, now):
            return self.ledger.too_large(ask) or hold
        admission = None
        try:
            admission = self.ledger.admit(ask, waiter)
        finally:
            if not isinstance(admission, Ticket):
                self.lobby.exit(self.line, sent=False)
        return admission

    def release(self) -> None:
        self.lobby.exit(self.line, sent=True)

    def held(self, hold: Hold | None, cause: Diagnosis) -> None:
        self.hold = hold
        # Our own diagnosis has the server's message, which the ledger's has not.
        if cause.kind is not self.cause.kind:
            self.cause = cause

    def failed(self, error: Exception, diagnosis: Diagnosis, now: float) -> float:
        """Returns for how long it has been failing in this way."""
        if self._failing is not REMEDIES[diagnosis.kind]:
            self._failing, self._failing_since, self.failures = REMEDIES[diagnosis.kind], now, 0
        self.failures += 1
        self.error, self.cause, self.hold = error, diagnosis, None
        self._closures = self.lobby.closures(self.line)
        return now - self._failing_since

    def too_large(self, cause: Diagnosis) -> None:
        self.held(None, cause)
        self.done, self.excuse = True, _TOO_LARGE

    def back_off(self, until: float) -> None:
        self._not_before = until

    def backing_off(self, now: float) -> bool:
        return now < self._not_before and self._closures == self.lobby.closures(self.line)

    def sleep(self, waiter: Waiter) -> None:
        self.lobby.sleep(self.line, waiter, self._closures)
