"""One request that has been sent, and what it counts for in tokens and dollars."""

import re
from concurrent.futures import Future

from msgspec.structs import replace

from gemini_quota._call import sizes
from gemini_quota._call.candidate import Candidate
from gemini_quota._call.history import History
from gemini_quota._call.plan import Plan
from gemini_quota._call.quote import ADD_A_PRICE
from gemini_quota._call.spec import Outcome, Reading
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._pool.reservation import Reservation
from gemini_quota._report.log import warn_once
from gemini_quota._values.diagnosis import Diagnosis
from gemini_quota._values.price import Usage

# An error with one of these words is about a built-in tool or a tier, and not the whole model.
_NAMES_A_VARIANT = re.compile(r"search|grounding|maps|url.?context|flex|priority", re.IGNORECASE)


class Attempt:
    def __init__(
        self,
        history: History,
        candidate: Candidate,
        reservation: Reservation,
        plan: Plan,
        extra: bool,
    ) -> None:
        self.history, self.candidate, self.spec = history, candidate, candidate.spec
        self.reservation, self.plan, self.ticket = reservation, plan, plan.ticket
        self.extra = extra
        """It was sent beside a silent request, out of the allowance for those."""
        self.outcome = Future[Outcome]()
        self.dollars: float | None = None
        """What it has been booked for, once it has ended."""
        self._expected = candidate.notes.expected(candidate.size, candidate.route, self.spec)
        saved = plan.cut.tokens_before - plan.cut.tokens_after if plan.cut else 0
        self.tokens = self._expected.input_tokens - saved
        """The estimated input tokens, less any that shrinking cut."""
        reservation.cost_so_far = self._cost_so_far

    @property
    def age(self) -> float:
        """Seconds that the model has had for it. A batch row's time in the queue does not count."""
        return 0.0 if self.ticket else self.spec.policy.clock.monotonic() - self.reservation.sent

    @property
    def timed_out(self) -> bool:
        # The server is told the timeout too, and may end the request a moment before we would.
        return self.age >= 0.95 * self.plan.timeout

    def reported(self, reading: Reading) -> Usage:
        """The usage that the reply reported. Impossible figures count as no report."""
        possible = sizes.is_possible(reading.usage, self.candidate.route, self.spec)
        return self.candidate.size.apportioned(reading.usage) if possible else Usage()

    def subject_of(self, cause: Diagnosis) -> str | None:
        """The name or variant that a refusal concerns, or `None` if it concerns the whole model."""
        route, suspects = self.candidate.route, remedy_for(cause).may_be_about
        if "name" in suspects:
            return route.meter
        named = _NAMES_A_VARIANT.search(f"{cause.quota_id} {cause.message}")
        suspect = (route.tier and "tier" in suspects) or (route.tools and "tools" in suspects)
        return route.variant if named or suspect else None

    def book(self, reading: Reading, *, by_gemini: bool = False) -> float:
        """Add a request that may have been served to the call's cost. Returns its dollars.

        If Gemini, and not the caller, is why it has no whole answer, its tenant pays only for
        what has arrived.
        """
        if self.dollars is not None:  # A thread that reads ahead has booked it.
            return self.dollars
        candidate, history, reported = self.candidate, self.history, self.reported(reading)
        arrived = reported | Usage(reported.input_tokens or self.tokens)
        if by_gemini and self.spec.repeatable and not self.ticket:
            cost = candidate.cost(arrived, reading.version, reading.tier) or 0.0
            self.reservation.tenant_pays = cost if reading.has_begun else 0.0
        if (dollars := self._cost(reading)) is None:
            name, history.dollars = candidate.route.name, None
            advice = ADD_A_PRICE.format(name)
            warn_once(name, f"{name} has no price, so its cost is not counted. {advice}")
        elif history.dollars is not None:
            history.dollars += dollars
        self.dollars = dollars or 0.0
        if reading.finished or reading.has_begun:
            history.usage += arrived
            if reported.input_tokens and not (self.spec.continues or self.plan.cut):
                candidate.notes.learn(
                    candidate.size, candidate.route, self.spec, self._used(reading)
                )
        return self.dollars

    def _cost(self, reading: Reading) -> float | None:
        if self.ticket and not self.ticket.origin:  # A batch row that has no answer.
            return self.ticket.reserved if self.ticket.submitted else 0.0
        dollars = self.candidate.cost(self._used(reading), reading.version, reading.tier)
        if dollars is None or self.spec.repeatable or not self.spec.options.is_capped:
            return dollars
        if reading.finished and self.reported(reading).input_tokens:
            return dollars
        # A background interaction goes on unseen, so it keeps the worst case that was reserved.
        return max(dollars, self.reservation.ask.cost.most)

    def _cost_so_far(self) -> float:
        """The dollars that it was booked for, or would be if it were given up now."""
        return (self._cost(Reading()) or 0.0) if self.dollars is None else self.dollars

    def _used(self, reading: Reading) -> Usage:
        """The usage that the reply reported. If it broke off or never came, at least the usual."""
        reported = self.reported(reading)
        if reading.finished and reported.input_tokens:
            return reported
        return reported | replace(self._expected, input_tokens=reported.input_tokens or self.tokens)
