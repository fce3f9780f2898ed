"""What has been spent, and each model's requests of the day."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.window import Load, Period, Window, add, after, total


class Account(Struct, frozen=True):
    spent: Mapping[Period, Window] = {}
    """The dollars of settled requests, in each period that a budget can have."""
    reserved: Window = ()
    """The estimated dollars of requests in flight."""
    today: Mapping[str, Window] = {}
    """Each model's requests and dollars of the day."""

    def window(self, period: Period, now: float) -> Window:
        return after(self.spent.get(period, ()), now)

    def dollars(self, period: Period, now: float) -> float:
        return total(self.window(period, now), "dollars")

    def in_flight(self, now: float) -> float:
        return total(after(self.reserved, now), "dollars")

    def day_of(self, model: str, now: float) -> Window:
        return after(self.today.get(model, ()), now)

    def reserving(self, dollars: float, booked: float) -> "Account":
        """A negative amount ends the reservation that was made for the same time."""
        reserved = add(
            after(self.reserved, booked), Period.TEN_MINUTES, booked, Load(0, 0, dollars)
        )
        return replace(self, reserved=reserved)

    def spending(self, dollars: float, at: float) -> "Account":
        periods, load = (Period.TEN_MINUTES, Period.DAY, Period.MONTH), Load(dollars=dollars)
        return replace(self, spent={p: add(self.window(p, at), p, at, load) for p in periods})

    def counting(self, model: str, load: Load, at: float) -> "Account":
        today = {name: day for name, day in self.today.items() if after(day, at)}
        return replace(
            self, today=today | {model: add(self.day_of(model, at), Period.DAY, at, load)}
        )
