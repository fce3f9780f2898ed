"""What has been spent, and what the requests in flight may yet cost."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.remedy import HOUR, MINUTE
from gemini_quota._ledger.window import Load, Period, Window, add, after, total

BUDGET_PERIODS = Period.TEN_MINUTES, Period.DAY, Period.MONTH
HEARTBEAT = 2.0
"""Where there is a budget, each process shows this often that it is alive."""
SILENCE = 3 * HEARTBEAT
"""After this long, a process is taken for dead, and nobody waits for its requests any more."""
MEMBERSHIP = 10 * MINUTE
"""A process that has been silent for this long gets no share of a budget in an outage."""


class Cost(NamedTuple):
    """What some requests may cost, in dollars, before their answers tell."""

    requests: int = 0
    least: float = 0.0
    """The price of their prompts alone."""
    expected: float = 0.0
    """What they count for if their process dies. A batch row has none until it is submitted."""
    capped: float = 0.0
    """The part of `most` that is for requests whose output a budget has capped."""
    most: float = 0.0
    """The price of the longest answers that they allow."""

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        if not (requests := self.requests + times * other.requests):
            return NO_COST
        return Cost(requests, *[a + times * b for a, b in zip(self[1:], other[1:], strict=True)])


NO_COST = Cost()


class Worker(Struct, frozen=True, omit_defaults=True):
    """One process's part in an account. Only that process changes it."""

    heard_at: float
    in_flight: Cost = NO_COST
    unpaced: Cost = field(default=NO_COST, name="enqueued")
    """Its batch rows and its requests to other pools, which no rolling limit counts."""
    largest: float = 0.0
    """The worst case of one of its requests in flight, as a rule the largest."""
    joined_at: float | None = None
    """When it first spent under a budget, of which it has a share in an outage."""


class Book(Struct, frozen=True, omit_defaults=True):
    """Settled spending. Of two copies of one book, that with the higher serial is the later."""

    serial: int = 0
    spent: Mapping[Period, Window] = {}
    total: float = 0.0
    today: Mapping[str, Window] = {}
    """Each model's requests and dollars of the day."""
    elsewhere: Mapping[Period, Window] = {}
    """The part of `spent` that this pool has paid for requests to other pools."""

    @property
    def expires(self) -> float:
        windows = (*self.spent.values(), *self.today.values())
        return max((window[-1].until for window in windows if window), default=0.0)


class Outage(Struct, frozen=True):
    """A time in which processes spend without telling each other. See `outage.py`."""

    since: float
    members: int
    """How many processes share what was left. It is 0 if this one knows too little to spend."""
    spent_before: Mapping[Period, Window]
    ends: float | None = None
    """When processes that are still missing are given up. `None` while the store is down."""


class DeclaredBudget(Struct, frozen=True):
    """A budget that some guard has used in its period, kept for the status and the 80% event."""

    limit: Limit
    until: float
    warned: bool = False
    stopped: bool = False
    normal_at: float = 0.0
    """When a normal call last declared it."""


class Account(Struct, frozen=True, omit_defaults=True):
    books: Mapping[str, Book] = {}
    """All spending is the sum of these. There is more than one only after an outage."""
    open_book: str = ""
    workers: Mapping[str, Worker] = {}
    outage: Outage | None = None
    budgets: tuple[DeclaredBudget, ...] = ()
    normal_at: float = 0.0
    """When a normal call last declared its budgets, or that it has none."""

    def window(self, period: Period, now: float) -> Window:
        """The dollars spent in a period, with those of the requests of dead processes."""
        windows = [after(book.spent.get(period, ()), now) for book in self.books.values()]
        window = windows[0] if len(windows) == 1 else tuple(sorted(sum(windows, ())))
        for worker in self.workers.values():
            if now - worker.heard_at > SILENCE and (lost := _held(worker, period).expected):
                window = after(add(window, period, worker.heard_at, Load(dollars=lost)), now)
        return window

    def dollars(self, period: Period, now: float) -> float:
        if period is Period.EVER:
            return sum(book.total for book in self.books.values())
        return total(self.window(period, now), "dollars")

    def in_flight(self, period: Period, now: float) -> Cost:
        """The requests of living processes that will count in this period."""
        cost = NO_COST
        for worker in self._living(now):
            cost = cost.plus(_held(worker, period))
        return cost

    def largest(self, now: float) -> float:
        return max((worker.largest for worker in self._living(now)), default=0.0)

    def _living(self, now: float) -> list[Worker]:
        return [worker for worker in self.workers.values() if now - worker.heard_at <= SILENCE]

    def own_dollars(self, period: Period, now: float) -> float:
        """The dollars without those of requests to other pools."""
        others = (after(book.elsewhere.get(period, ()), now) for book in self.books.values())
        return self.dollars(period, now) - sum(total(window, "dollars") for window in others)

    def day_of(self, model: str, now: float) -> Window:
        return sum((after(book.today.get(model, ()), now) for book in self.books.values()), ())

    def heard_from(self, process: str, now: float) -> "Account":
        if (worker := self.workers.get(process)) is None or worker.heard_at == now:
            return self
        return replace(self, workers={**self.workers, process: replace(worker, heard_at=now)})

    def holding(self, process: str, worker: Worker | None, now: float) -> "Account":
        """The account with this process's part replaced.

        Processes that have long been silent are removed, and their requests are booked as spent.
        """
        account, workers = self, {process: worker} if worker and worker != Worker(now) else {}
        for name, other in self.workers.items():
            lost = Load(dollars=_held(other, Period.MONTH).expected)
            if name != process and now - other.heard_at < (24 * HOUR if any(lost) else MEMBERSHIP):
                workers[name] = other
            elif name != process:
                account = account.booking(None, lost, other.heard_at, paced=False)
        return replace(account, workers=workers)

    def booking(
        self, model: str | None, load: Load, at: float, *, paced: bool, elsewhere: bool = False
    ) -> "Account":
        """The account with these requests and dollars in its open book."""
        book = self.books.get(self.open_book) or Book()
        spent, today, dollars = dict(book.spent), book.today, Load(dollars=load.dollars)
        others = dict(book.elsewhere)
        for period in BUDGET_PERIODS if load.dollars else ():
            for windows in (spent, others) if elsewhere else (spent,):
                if paced or not period.seconds:
                    windows[period] = add(after(windows.get(period, ()), at), period, at, dollars)
        if model:
            today = {name: day for name, day in today.items() if after(day, at)}
            today[model] = add(after(today.get(model, ()), at), Period.DAY, at, load)
        books = {n: b for n, b in self.books.items() if n != self.open_book and b.expires > at}
        books[self.open_book] = Book(
            book.serial + 1, spent, book.total + load.dollars, today, others
        )
        return replace(self, books=books)

    def with_books(self, **changes: object) -> "Account":
        """The account with these fields changed in every book."""
        books = {n: replace(b, serial=b.serial + 1, **changes) for n, b in self.books.items()}
        return replace(self, books=books)


def _held(worker: Worker, period: Period) -> Cost:
    return worker.in_flight if period.seconds else worker.in_flight.plus(worker.unpaced)
