"""The dollars of one tenant or one job, which have a record of their own beside the pool's."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import caps
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outcomes import Charged, paid
from gemini_quota._ledger.permit import Ask, Hold, TooLarge
from gemini_quota._ledger.state import LineId, PoolState
from gemini_quota._ledger.window import Load, Period
from gemini_quota._pool.client import LedgerClient
from gemini_quota._runtime.clock import WALL_CLOCK
from gemini_quota._stores.memory import MemoryStore


class AccountClient(Struct, frozen=True):
    """Methods that say so block, if the record is in a shared store."""

    ledger: LedgerClient
    limits: tuple[Limit, ...]

    @classmethod
    def of_job(cls, max_cost: float | None, spent: float = 0.0) -> "AccountClient":
        """An account in this process's memory. `spent` is the cost of the job's earlier runs."""
        limits = (Limit(Scope.JOB, "dollars", Period.EVER, max_cost),) if max_cost else ()
        account = cls(LedgerClient(MemoryStore(), WALL_CLOCK, "job"), limits)
        account.book(spent)
        return account

    def book(self, dollars: float) -> None:
        """Blocks. Count dollars for which this account holds no reservation."""
        load = Load(0, 0, dollars)
        self.ledger.defer(lambda s, now: replace(s, account=s.account.booking(None, load, now)))
        self.ledger.read()

    def known_stop(self, ask: Ask) -> Hold | TooLarge | None:
        """Blocks. The verdict, if the budget is used up, so that waiting in line is of no use."""
        if not self.limits:
            return None
        verdict = caps.verdict(self.ledger.read().account, self._own(ask), self.ledger.now())
        return None if isinstance(verdict, Hold) and not verdict.skip else _marked(verdict)

    def reserve(self, ask: Ask) -> Hold | TooLarge | None:
        """Blocks. Reserve the request's cost, or say why it does not fit.

        An account without limits only counts, which can wait until its next `report`.
        """
        ask = self._own(ask)

        def reserved(state: PoolState, now: float) -> tuple[PoolState, Hold | TooLarge | None]:
            account = state.account
            if (verdict := caps.verdict(account, ask, now)) is None:
                account = caps.reserved(account, ask, now)
            elif isinstance(verdict, Hold):
                account = caps.stopped_by(account, ask, verdict, now)
            return replace(state, account=account), verdict

        if self.limits:
            return _marked(self.ledger.update(reserved))
        self.ledger.defer(lambda state, now: reserved(state, now)[0])
        return None

    def settle(self, ask: Ask, charged: Charged, dollars: float) -> None:
        """The record changes with the next `report`."""
        ask, at = self._own(ask), self.ledger.now()
        self.ledger.defer(lambda state, now: paid(state, ask, charged, dollars, at, now))

    def report(self, ask: Ask) -> list[Limit]:
        """Blocks. Returns the budgets that have now come close to their end."""
        return self.ledger.report(self._own(ask))

    def _own(self, ask: Ask) -> Ask:
        return replace(ask, limits=self.limits, line=LineId(self.ledger.store.process))


def _marked(verdict: Hold | TooLarge | None) -> Hold | TooLarge | None:
    return replace(verdict, by_account=True) if isinstance(verdict, Hold) else verdict


class Party(NamedTuple):
    """Whose a call is, and the accounts that pay for it."""

    tenant: str = ""
    accounts: tuple[AccountClient, ...] = ()
