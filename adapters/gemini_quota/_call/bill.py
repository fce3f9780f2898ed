"""What each request of a call counts for, in tokens and dollars, and their sum."""

from msgspec.structs import replace

from gemini_quota._call import sizes
from gemini_quota._call.exchange import Reading
from gemini_quota._call.flight import Flight
from gemini_quota._values.price import Usage


class Bill:
    """The token counts are those of answers. The dollars also cover requests that were given up."""

    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.dollars = 0.0
        self.priced = True

    def add(self, flight: Flight, reading: Reading) -> float:
        """Book a request that may have been served, and learn from it. Returns its dollars."""
        reported, dollars = flight.reported(reading), cost_of(flight, reading)
        if reading.finished or _has_begun(reading):
            self.input_tokens += reported.input_tokens or flight.tokens
            self.output_tokens += reported.output_tokens
            self.cached_tokens += reported.cached_tokens
        if dollars is None:
            self.priced = False
            flight.target.warn_of_no_price()
        flight.dollars = dollars or 0.0
        self.dollars += flight.dollars
        _learn(flight, reading, is_reported=bool(reported.input_tokens))
        return flight.dollars

    def total(self, more: float | None = 0.0) -> float | None:
        return round(self.dollars + more, 9) if self.priced and more is not None else None


def cost_of(flight: Flight, reading: Reading) -> float | None:
    """The dollars that a request counts for, or `None` if its model has no price."""
    if (ticket := flight.ticket) and not ticket.origin:  # A batch row that has no answer.
        return ticket.reserved if ticket.submitted else 0.0
    dollars = flight.target.cost(_usage_of(flight, reading), reading.version, reading.tier)
    if dollars is None or flight.exchange.repeatable:
        return dollars
    if reading.finished and flight.reported(reading).input_tokens:
        return dollars
    # A background interaction goes on unseen, so it keeps the worst case that was reserved for it.
    return max(dollars, flight.grant.ask.cost.most)


def cost_so_far(flight: Flight) -> float:
    """The dollars that a request was booked for, or would be if it were given up now."""
    return (cost_of(flight, Reading()) or 0.0) if flight.dollars is None else flight.dollars


def _usage_of(flight: Flight, reading: Reading) -> Usage:
    """The usage that the reply reported. If it broke off or never came, the rest is estimated."""
    reported, expected = flight.reported(reading), flight.expected
    if reading.finished and reported.input_tokens:
        return reported
    target, candidates = flight.target, flight.exchange.demands.candidates
    output: float = expected.output_tokens / candidates
    if not reading.finished and _has_begun(reading):
        output = max(output, sizes.written_in(flight.age))
    elif not reading.finished:
        output = target.notes.sizes.unseen_output(output, flight.age)
    most = sizes.most_output(target.route, flight.exchange)
    tokens = reported.input_tokens or flight.tokens
    return reported | replace(
        expected, input_tokens=tokens, output_tokens=min(round(output * candidates), most)
    )


def _learn(flight: Flight, reading: Reading, *, is_reported: bool) -> None:
    if flight.exchange.continues:
        return
    target, usage = flight.target, _usage_of(flight, reading)
    if not (reading.finished or _has_begun(reading)):
        target.notes.sizes.learn_unseen(usage.output_tokens / flight.exchange.demands.candidates)
    elif is_reported and not flight.plan.attempt.cut:
        target.notes.sizes.learn_input(target.estimate, target.route.cache, usage)
        target.notes.sizes.learn_output(target.route, flight.exchange, usage)


def _has_begun(reading: Reading) -> bool:
    return reading.has_content or reading.has_thoughts
