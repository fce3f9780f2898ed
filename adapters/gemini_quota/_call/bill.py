"""What each request of a call counts for, in tokens and dollars, and their sum."""

from msgspec.structs import replace

from gemini_quota._call import sizes
from gemini_quota._call.attempt import Attempt
from gemini_quota._call.spec import Reading
from gemini_quota._values.price import Usage


class Bill:
    """The token counts are those of answers. The dollars also cover requests that were given up."""

    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.dollars = 0.0
        self.priced = True

    def add(self, attempt: Attempt, reading: Reading) -> float:
        """Book a request that may have been served, and learn from it. Returns its dollars."""
        reported, dollars = attempt.reported(reading), cost_of(attempt, reading)
        if reading.finished or reading.has_begun:
            self.input_tokens += reported.input_tokens or attempt.tokens
            self.output_tokens += reported.output_tokens
            self.cached_tokens += reported.cached_tokens
        if dollars is None:
            self.priced = False
            attempt.target.warn_of_no_price()
        attempt.dollars = dollars or 0.0
        self.dollars += attempt.dollars
        _learn(attempt, reading, is_reported=bool(reported.input_tokens))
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
    return max(dollars, attempt.grant.ask.cost.most)


def cost_so_far(attempt: Attempt) -> float:
    """The dollars that a request was booked for, or would be if it were given up now."""
    return (cost_of(attempt, Reading()) or 0.0) if attempt.dollars is None else attempt.dollars


def _usage_of(attempt: Attempt, reading: Reading) -> Usage:
    """The usage that the reply reported. If it broke off or never came, the rest is estimated."""
    reported, expected = attempt.reported(reading), attempt.expected
    if reading.finished and reported.input_tokens:
        return reported
    target, candidates = attempt.target, attempt.spec.candidates
    output: float = expected.output_tokens / candidates
    if not reading.finished and reading.has_begun:
        output = max(output, sizes.written_in(attempt.age))
    elif not reading.finished:
        output = target.notes.sizes.unseen_output(output, attempt.age)
    most = sizes.most_output(target.route, attempt.spec)
    tokens = reported.input_tokens or attempt.tokens
    return reported | replace(
        expected, input_tokens=tokens, output_tokens=min(round(output * candidates), most)
    )


def _learn(attempt: Attempt, reading: Reading, *, is_reported: bool) -> None:
    if attempt.spec.continues:
        return
    target, usage = attempt.target, _usage_of(attempt, reading)
    if not (reading.finished or reading.has_begun):
        target.notes.sizes.learn_unseen(usage.output_tokens / attempt.spec.candidates)
    elif is_reported and not attempt.plan.cut:
        target.notes.sizes.learn_input(target.estimate, target.route.cache, usage)
        target.notes.sizes.learn_output(target.route, attempt.spec, usage)
