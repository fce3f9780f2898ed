"""What all of a call's requests have used."""

from gemini_quota._call.exchange import Reading
from gemini_quota._call.flight import Flight


class Bill:
    def __init__(self) -> None:
        self.input_tokens = self.output_tokens = self.cached_tokens = 0
        self.dollars = 0.0
        self.priced = True

    def add_answer(self, flight: Flight, reading: Reading) -> float:
        """Returns its dollars."""
        self.input_tokens += reading.usage.input_tokens or flight.tokens
        self.output_tokens += reading.usage.output_tokens
        self.cached_tokens += reading.usage.cached_tokens
        if (dollars := cost_of(flight, reading)) is None:
            self.priced = False
            flight.target.warn_of_no_price()
        self.dollars += dollars or 0.0
        return dollars or 0.0

    def add_estimate(self, flight: Flight) -> None:
        """For a request that may have been served, and never said what it used."""
        self.dollars += flight.grant.permit.ask.cost

    def total(self, more: float | None = 0.0) -> float | None:
        return round(self.dollars + more, 9) if self.priced and more is not None else None


def cost_of(flight: Flight, reading: Reading) -> float | None:
    """A stream that was left early has not reported its output, so it keeps its estimate."""
    dollars = flight.target.cost(reading.usage, reading.version, reading.tier)
    if dollars is None or (reading.usage.input_tokens and reading.finished):
        return dollars
    return max(dollars, flight.grant.permit.ask.cost)
