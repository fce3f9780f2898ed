"""What each request of a call counts for, in tokens and dollars, and their sum."""

from msgspec.structs import replace

from gemini_quota._call.attempt import Attempt
from gemini_quota._call.spec import Reading
from gemini_quota._values.price import Usage


class Bill:
    """The token counts are those of answers. The dollars also cover requests that were given up."""

    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.dollars = 0.0
        self.priced = True

    def add(self, attempt: Attempt, reading: Reading, *, by_gemini: bool = False) -> float:
        """Book a request that may have been served, and learn from it. Returns its dollars.

        If Gemini, and not the caller, is why it has no whole answer, its tenant pays only for
        what has arrived.
        """
        if attempt.dollars is not None:  # A thread that reads ahead has booked it.
            return attempt.dollars
        reported, dollars = attempt.reported(reading), cost_of(attempt, reading)
        if by_gemini and attempt.spec.repeatable and not attempt.ticket:
            arrived = reported | Usage(reported.input_tokens or attempt.tokens)
            cost = attempt.target.cost(arrived, reading.version, reading.tier) or 0.0
            attempt.grant.tenant_pays = cost if reading.has_begun else 0.0
        if reading.finished or reading.has_begun:
            self.input_tokens += reported.input_tokens or attempt.tokens
            self.output_tokens += reported.output_tokens
            self.cached_tokens += reported.cached_tokens
        if dollars is None:
            self.priced = False
            attempt.target.warn_of_no_price()
        attempt.dollars = dollars or 0.0
        self.dollars += attempt.dollars
        teaches = (reading.finished or reading.has_begun) and reported.input_tokens
        if teaches and not (attempt.spec.continues or attempt.plan.cut):
            target, usage = attempt.target, _usage_of(attempt, reading)
            target.notes.sizes.learn_input(target.estimate, target.route.cache, usage)
            target.notes.sizes.learn_output(target.route, attempt.spec, usage)
        return attempt.dollars

    def total(self) -> float | None:
        return round(self.dollars, 9) if self.priced else None


def cost_of(attempt: Attempt, reading: Reading) -> float | None:
    """The dollars that a request counts for, or `None` if its model has no price."""
    if (ticket := attempt.ticket) and not ticket.origin:  # A batch row that has no answer.
        return ticket.reserved if ticket.submitted else 0.0
    dollars = attempt.target.cost(_usage_of(attempt, reading), reading.version, reading.tier)
    if dollars is None or attempt.spec.repeatable:
        return dollars
    if reading.finished and attempt.reported(reading).input_tokens:
        return dollars
    # A background interaction goes on unseen, so it keeps the worst case that was reserved for it.
    return max(dollars, attempt.grant.permit.ask.cost.most if attempt.target.is_capped else 0.0)


def cost_so_far(attempt: Attempt) -> float:
    """The dollars that a request was booked for, or would be if it were given up now."""
    return (cost_of(attempt, Reading()) or 0.0) if attempt.dollars is None else attempt.dollars


def _usage_of(attempt: Attempt, reading: Reading) -> Usage:
    """The usage that the reply reported. If it broke off or never came, at least the usual."""
    reported = attempt.reported(reading)
    if reading.finished and reported.input_tokens:
        return reported
    return reported | replace(
        attempt.expected, input_tokens=reported.input_tokens or attempt.tokens
    )
