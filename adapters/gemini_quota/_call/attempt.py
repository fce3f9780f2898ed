"""One request that has been sent."""

import re
from concurrent.futures import Future

from msgspec import Struct, field

from gemini_quota._call import sizes
from gemini_quota._call.plan import Plan
from gemini_quota._call.spec import CallSpec, Outcome, Reading
from gemini_quota._call.target import Target
from gemini_quota._call.ticket import Ticket
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._pool.model import Grant
from gemini_quota._runtime.clock import Clock
from gemini_quota._values.diagnosis import Diagnosis
from gemini_quota._values.price import Usage

# An error with one of these words is about a built-in tool or a tier, and not the whole model.
_NAMES_A_VARIANT = re.compile(r"search|grounding|maps|url.?context|flex|priority", re.IGNORECASE)


class Attempt(Struct, eq=False):
    spec: CallSpec
    target: Target
    grant: Grant
    plan: Plan
    clock: Clock
    expected: Usage
    """The estimate of its usage at the time when it was sent."""
    extra: bool = False
    """It was sent beside a silent request, out of the allowance for those."""
    outcome: Future[Outcome] = field(default_factory=Future)
    dollars: float | None = None
    """What the call's bill has booked for it, once it has ended."""

    @property
    def sent(self) -> float:
        return self.grant.slot.taken

    @property
    def ticket(self) -> Ticket | None:
        return self.plan.ticket

    @property
    def age(self) -> float:
        """Seconds that the model has had for it. A batch row's time in the queue does not count."""
        return 0.0 if self.ticket else self.clock.monotonic() - self.sent

    @property
    def tokens(self) -> int:
        """The estimated input tokens, less any that shrinking cut."""
        cut, whole = self.plan.cut, self.expected.input_tokens
        return whole - (cut.tokens_before - cut.tokens_after if cut else 0)

    @property
    def timed_out(self) -> bool:
        # The server is told the timeout too, and may end the request a moment before we would.
        return self.age >= 0.95 * self.plan.timeout

    def reported(self, reading: Reading) -> Usage:
        """The usage that the reply reported. Impossible figures count as no report."""
        possible = sizes.is_possible(reading.usage, self.target.route, self.spec)
        return self.target.estimate.apportioned(reading.usage) if possible else Usage()

    def charged_for(self, cause: Diagnosis) -> Charged:
        """What the request counts against, now that it has failed in this way."""
        if self.timed_out:
            return Charged.ESTIMATE
        # Google's billing FAQ says that a 400 or a 500 counts against the quota.
        counts = cause.status is not None and (cause.status == 400 or cause.status >= 500)
        return Charged.QUOTA if counts else Charged.NOTHING

    def subject_of(self, cause: Diagnosis) -> str | None:
        """The name or variant that a refusal concerns, or `None` if it concerns the whole model."""
        route, suspects = self.target.route, remedy_for(cause).may_be_about
        if "name" in suspects:
            return route.meter
        named = _NAMES_A_VARIANT.search(f"{cause.quota_id} {cause.message}")
        suspect = (route.tier and "tier" in suspects) or (route.tools and "tools" in suspects)
        return route.variant if named or suspect else None
