"""What has been spent, and what the requests in flight may yet cost.

No process has an entry of its own. Each one adds what it holds to the *cohort* of the second in
which it was last heard, and moves it on with every update. So an account has as few cohorts for a
thousand processes as for three, and what a killed process held stays behind in an old one.
"""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.remedy import MINUTE
from gemini_quota._ledger.window import Load, Period, Window, add, counting, kept, total

BUDGET_PERIODS = Period.TEN_MINUTES, Period.DAY, Period.MONTH
HEARTBEAT = 2.0
"""Where there is a budget, each process shows this often that it is alive."""
SILENCE = 3 * HEARTBEAT
"""After this long, a process is taken for dead, and nobody waits for its requests any more."""
MEMBERSHIP = 10 * MINUTE
"""A process that has been silent for this long gets no share of a budget in an outage."""
_FEW_BOOKS, _FEW_MODELS = 4, 32
"""Up to so many are kept even if they seem out of date, since the clock may be wrong."""


class Cost(NamedTuple):
    """What some requests may cost, in dollars, before their answers tell."""

    requests: int = 0
    expected: float = 0.0
    """What they count for if their process dies. A batch row has none until it is submitted."""
    capped: float = 0.0
    """The part of `most` that is for requests whose output a budget has capped."""
    most: float = 0.0
    """The price of the longest answers that they allow."""

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        if other is NO_COST:
            return self
        dollars = (round(self[at] + times * other[at], 9) for at in (1, 2, 3))
        return Cost(self.requests + times * other.requests, *dollars)


NO_COST = Cost()


class Cohort(Struct, frozen=True, omit_defaults=True):
    """What some processes hold."""

    members: int = 0
    """How many of them spend under a budget, of which they have a share in an outage."""
    in_flight: Cost = NO_COST
    unpaced: Cost = NO_COST
    """Their batch rows and their requests to other pools, which no rolling limit counts."""

    def plus(self, other: "Cohort", times: int = 1) -> "Cohort":
        costs = self.in_flight.plus(other.in_flight, times), self.unpaced.plus(other.unpaced, times)
        return Cohort(self.members + times * other.members, *costs)

    def held(self, period: Period) -> Cost:
        return self.in_flight if period.seconds else self.in_flight.plus(self.unpaced)


NOBODY = Cohort()


class Own(Struct, frozen=True):
    """This process's part of a cohort. No other process ever sees it."""

    process: int = 0
    second: int = 0
    part: Cohort = NOBODY
    known_at: float = 0.0
    """When every other member has heard that this process is one."""


class Book(Struct, frozen=True, omit_defaults=True):
    """All that adds up. Of two copies of one book, that with the higher serial is the later."""

    serial: int = 0
    spent: Mapping[Period, Window] = {}
    total: float = 0.0
    today: Mapping[str, Window] = {}
    """Each model's requests and dollars of the day."""
    elsewhere: Mapping[Period, Window] = {}
    """The part of `spent` that this pool has paid for requests to other pools."""
    cohorts: Mapping[int, Cohort] = {}

    @property
    def expires(self) -> float:
        ends = [
            window[-1].until for window in (*self.spent.values(), *self.today.values()) if window
        ]
        return max([0.0, *ends, *map(Period.MONTH.end, self.cohorts)])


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
    """About when a normal call last declared it."""


class Account(Struct, frozen=True, omit_defaults=True):
    books: Mapping[str, Book] = {}
    """The account is the sum of these. There is more than one only if the store has lost data."""
    open_book: str = ""
    own: Own = Own()
    largest: float = 0.0
    """The worst case of one request in flight, as a rule the largest."""
    outage: Outage | None = None
    budgets: tuple[DeclaredBudget, ...] = ()
    normal_budgets: tuple[Limit, ...] = ()
    """Those that a normal call declared last, at the time `normal_at`."""
    normal_at: float = 0.0

    @property
    def book(self) -> Book:
        return self.books.get(self.open_book) or Book()

    @property
    def latest_book(self) -> str:
        return self.open_book if self.open_book in self.books else max(self.books)

    def window(self, period: Period, now: float) -> Window:
        """The dollars spent in a period, with those of the requests of dead processes."""
        windows = [book.spent.get(period, ()) for book in self.books.values()]
        window = windows[0] if len(windows) == 1 else tuple(sorted(sum(windows, ())))
        for second, cohort in self._cohorts():
            if _silence(second, now) > SILENCE and (lost := cohort.held(period).expected):
                window = add(window, period, second, Load(dollars=lost))
        return counting(window, period, now)

    def dollars(self, period: Period, now: float) -> float:
        if period is Period.EVER:
            return sum(book.total for book in self.books.values())
        return total(self.window(period, now), "dollars")

    def own_dollars(self, period: Period, now: float) -> float:
        """The dollars without those of requests to other pools."""
        others = (counting(b.elsewhere.get(period, ()), period, now) for b in self.books.values())
        return self.dollars(period, now) - sum(total(window, "dollars") for window in others)

    def day_of(self, model: str, now: float) -> Window:
        days = (book.today.get(model, ()) for book in self.books.values())
        return sum((counting(day, Period.DAY, now) for day in days), ())

    def in_flight(self, period: Period, now: float) -> Cost:
        """The requests of living processes that will count in this period."""
        cost = NO_COST
        for second, cohort in self._cohorts():
            if _silence(second, now) <= SILENCE:
                cost = cost.plus(cohort.held(period))
        return cost

    def members(self, since: float) -> int:
        """How many processes that spend under a budget have been heard since then."""
        return sum(cohort.members for second, cohort in self._cohorts() if second > since)

    def heard_from(self, now: float) -> "Account":
        if self.own.part == NOBODY:
            return self
        if self.own.process != os.getpid():  # A forked child has none of its parent's requests.
            return replace(self, own=Own())
        return self if self.own.second == int(now) else self.holding(self.own.part, now)

    def holding(self, part: Cohort, now: float) -> "Account":
        """The account in which this process holds that part.

        Cohorts that have long been silent are removed, and their requests are booked as spent. If
        a process comes back after that, it leaves a negative cohort, which undoes its share.
        """
        own = replace(self.own, process=os.getpid(), second=int(now), part=part)
        if part.members > self.own.part.members:
            own = replace(own, known_at=now + HEARTBEAT * bool(self.members(now - MEMBERSHIP)))
        account = replace(self, own=own)._adding(self.own.second, self.own.part, -1)
        account = account._adding(own.second, part, +1)
        for second in {at for at, _ in account._cohorts() if _silence(at, now) > MEMBERSHIP}:
            lost = NOBODY
            for book in account.books.values():
                lost = lost.plus(book.cohorts.get(second, NOBODY))
            if dollars := lost.held(Period.MONTH).expected:
                account = account.booking(None, Load(dollars=dollars), second, paced=False)
            account = account._adding(second, lost, -1)
        return account

    def booking(
        self, model: str | None, load: Load, at: float, *, paced: bool, elsewhere: bool = False
    ) -> "Account":
        """The account with these requests and dollars in its open book."""
        book, dollars = self.book, Load(dollars=load.dollars)
        spent, others, today = dict(book.spent), dict(book.elsewhere), dict(book.today)
        for period in BUDGET_PERIODS if load.dollars else ():
            for windows in (spent, others) if elsewhere else (spent,):
                if paced or not period.seconds:
                    window = kept(windows.get(period, ()), period, at)
                    windows[period] = add(window, period, at, dollars)
        if model:
            if len(today) > _FEW_MODELS:
                today = {name: day for name, day in today.items() if counting(day, Period.DAY, at)}
            today[model] = add(kept(today.get(model, ()), Period.DAY, at), Period.DAY, at, load)
        whole = book.total + load.dollars
        return self.with_book(
            replace(book, spent=spent, total=whole, today=today, elsewhere=others), at
        )

    def with_book(self, book: Book, now: float = 0.0) -> "Account":
        """The account with this as the next state of its open book."""
        books = self.books
        if len(books) > _FEW_BOOKS:
            books = {name: each for name, each in books.items() if each.expires > now}
        book = replace(book, serial=book.serial + 1)
        return replace(self, books={**books, self.open_book: book})

    def without_days(self) -> "Account":
        books = {n: replace(b, serial=b.serial + 1, today={}) for n, b in self.books.items()}
        return replace(self, books=books)

    def _cohorts(self) -> Iterator[tuple[int, Cohort]]:
        for book in self.books.values():
            yield from book.cohorts.items()

    def _adding(self, second: int, part: Cohort, times: int) -> "Account":
        if part == NOBODY:
            return self
        cohorts = dict(self.book.cohorts)
        if (cohort := cohorts.pop(second, NOBODY).plus(part, times)) != NOBODY:
            cohorts[second] = cohort
        return self.with_book(replace(self.book, cohorts=cohorts))


def _silence(second: int, now: float) -> float:
    """A cohort in the future was written under a wrong clock, so it is as good as old."""
    return abs(now - second - 1)
