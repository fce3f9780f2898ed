"""The accounts that pay for a request besides its pool's: a job's, a tenant's and a payer's."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger import caps
from gemini_quota._ledger.ask import Ask, Hold
from gemini_quota._ledger.limit import Limit, Scope
from gemini_quota._ledger.outcomes import Charged, paid
from gemini_quota._ledger.state import PoolState
from gemini_quota._ledger.window import Load, Period
from gemini_quota._pool.client import LedgerClient
from gemini_quota._runtime.clock import WALL_CLOCK
from gemini_quota._stores.store import MemoryStore


class AccountClient(Struct, frozen=True):
    """Methods that say so block, if the record is in a shared store."""

    ledger: LedgerClient
    scope: Scope
    limits: tuple[Limit, ...] = ()

    @classmethod
    def of_job(cls, max_cost: float, spent: float) -> "AccountClient":
        """An account in this process's memory. `spent` is the cost of the job's earlier runs."""
        limit = Limit(Scope.JOB, "dollars", Period.EVER, max_cost)
        account = cls(LedgerClient(MemoryStore(), WALL_CLOCK, "job"), Scope.JOB, (limit,))
        account.book(spent)
        return account

    def book(self, dollars: float) -> None:
        """Blocks. Count dollars for which this account holds no reservation."""

        def booked(state: PoolState, now: float) -> PoolState:
            account = state.account.booking(None, Load(dollars=dollars), now, paced=False)
            return replace(state, account=account)

        self.ledger.defer(booked)
        self.ledger.read()

    def known_stop(self, ask: Ask) -> Hold | None:
        """Blocks. The verdict, if the budget is used up, so that waiting for the pool is no use."""
        if not self.limits:
            return None
        verdict = caps.verdict(self.ledger.read().account, self._own(ask), self.ledger.now())
        if isinstance(verdict, Hold) and verdict.skip:
            return replace(verdict, account=self)
        return None

    def may_object(self, ask: Ask) -> bool:
        return bool(self.limits) or (ask.background and self.scope is Scope.POOL)

    def reserve(self, ask: Ask) -> Ask | Hold:
        """Reserve the request's cost, or say why it does not fit. It blocks if it `may_object`."""
        ask = self._own(ask)

        def reserved(state: PoolState, now: float) -> tuple[PoolState, Ask | Hold]:
            if isinstance(verdict := caps.verdict(state.account, ask, now), Ask):
                return replace(state, account=caps.reserved(state.account, verdict, now)), verdict
            return replace(
                state, account=caps.stopped_by(state.account, ask, verdict, now)
            ), verdict

        if not self.may_object(ask):
            self.ledger.defer(lambda state, now: reserved(state, now)[0])
            return ask
        verdict = self.ledger.update(reserved)
        return replace(verdict, account=self) if isinstance(verdict, Hold) else verdict

    def settle(self, own: Ask, charged: Charged, dollars: float) -> None:
        """`own` is what `reserve` has returned. The record changes with its next update."""
        at = self.ledger.now()
        self.ledger.defer(lambda state, now: paid(state, own, charged, dollars, at, now))

    def _own(self, ask: Ask) -> Ask:
        return replace(ask, limits=self.limits, elsewhere=self.scope is Scope.POOL)


Accounts = tuple[AccountClient, ...]
"""Those of one call, from the one that the fewest calls share to the one that most do."""
Held = dict[AccountClient, Ask]
"""A request as each account has reserved it."""


def reserve_everywhere(
    accounts: Sequence[AccountClient], ask: Ask, pool: Callable[[Ask], Ask | Hold | None]
) -> tuple[Ask | Hold | None, Held]:
    """Blocks. Reserve in every account and in the pool, or else in none. Each may lower the cap."""
    held: Held = {}
    reply: Ask | Hold | None
    for account in (account for account in accounts if account.may_object(ask)):
        if not isinstance(reply := account.reserve(ask), Ask):
            break
        held[account], ask = reply, replace(ask, cost=reply.cost, capped_by=reply.capped_by)
    else:
        reply = pool(ask)
    if not isinstance(reply, Ask):
        for account, own in held.items():
            account.settle(own, Charged.NOTHING, 0.0)
            account.ledger.read()
        return reply, {}
    for account in accounts:
        final = held.get(account) or account.reserve(replace(ask, cost=reply.cost))
        assert isinstance(final, Ask)
        held[account] = account.ledger.resize(final, reply.cost)
    return reply, held
