"""One request that has been sent, and what its failure is to be held against."""

import re
from concurrent.futures import Future

from msgspec import Struct

from gemini_quota._call.exchange import Reading
from gemini_quota._call.plan import Plan
from gemini_quota._call.target import Target
from gemini_quota._ledger.outcomes import Charged
from gemini_quota._ledger.remedy import remedy_for
from gemini_quota._pool.model import Grant
from gemini_quota._values.diagnosis import Diagnosis

_NAMES_A_VARIANT = re.compile(r"search|grounding|maps|url.?context|flex|priority", re.IGNORECASE)


class Flight(Struct, frozen=True):
    target: Target
    grant: Grant
    plan: Plan
    outcome: Future[tuple[object, Reading]]

    @property
    def sent(self) -> float:
        return self.grant.slot.taken

    @property
    def tokens(self) -> int:
        cut, whole = self.plan.attempt.cut, self.grant.permit.ask.load.input_tokens
        return whole - (cut.tokens_before - cut.tokens_after if cut else 0)

    def timed_out(self, now: float) -> bool:
        """The server may end a request a moment before we would."""
        return now - self.sent >= 0.95 * self.plan.attempt.timeout

    def charged_for(self, cause: Diagnosis, now: float) -> Charged:
        if self.timed_out(now):
            return Charged.ESTIMATE
        counts = cause.status is not None and (cause.status == 400 or cause.status >= 500)
        return Charged.QUOTA if counts else Charged.NOTHING

    def subject_of(self, cause: Diagnosis) -> str | None:
        """The name or the variant that a refusal concerns, where that is not the whole model."""
        route, suspects = self.target.route, remedy_for(cause).may_be_about
        if "name" in suspects:
            return route.name
        named = _NAMES_A_VARIANT.search(f"{cause.quota_id} {cause.message}")
        suspect = (route.tier and "tier" in suspects) or (route.tools and "tools" in suspects)
        return route.variant if named or suspect else None
