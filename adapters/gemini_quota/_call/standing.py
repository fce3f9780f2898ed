"""A guard's accounts between its calls: reading how they stand, and charging them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from gemini_quota._call.blocks import Block, tenant_digest_of
from gemini_quota._call.policy import Policy
from gemini_quota._ledger.limit import Scope, budget_limits
from gemini_quota._ledger.outage import is_cut_off
from gemini_quota._ledger.state import PoolState
from gemini_quota._pool.accounts import AccountClient
from gemini_quota._pool.payer import payer_for
from gemini_quota._pool.status import ModelStatus, describe
from gemini_quota._stores.store import StoreError


class Watcher(ABC):
    """A hook that also reads the ledger of its guards."""

    @abstractmethod
    def watch(self, policy: Policy) -> None: ...


def statuses(
    policy: Policy, states: Mapping[str, PoolState], tenant: str | None = None
) -> list[ModelStatus]:
    """Blocks. Describe these pools, with the guard's budgets and perhaps a tenant's."""
    blocks = (Block(tenant=tenant),)
    budget, own = policy.current_budget(), _own_payer(policy)
    now, found = policy.clock.now() + policy.store.skew, []
    for name, state in sorted(states.items()):
        payer, of_tenant = policy.pool(own or state.payer or name), None
        if tenant is not None:
            account = payer.tenant(tenant_digest_of(blocks) or "").read().account
            limits = budget_limits(policy.options_in(blocks).tenant_budget, Scope.TENANT)
            of_tenant = account, limits
        paying = states.get(payer.name) or payer.ledger.read()
        found += describe(name, state, now, budget_limits(budget), of_tenant, paying.account)
    return found


def charge(policy: Policy, dollars: float, tenant: str | None) -> str:
    """Blocks. Returns the name of the pool that holds the account."""
    if isinstance(dollars, bool) or not (
        isinstance(dollars, int | float) and math.isfinite(dollars)
    ):
        raise ValueError(f"dollars must be a finite number, such as 1.5 or -5; got {dollars!r}.")
    digest = tenant_digest_of((Block(tenant=tenant),))
    pool = policy.pool(policy.pool_name or _own_payer(policy) or _likely_payer(policy))
    ledger = pool.ledger if tenant is None else pool.tenant(digest or "")
    policy.store.reconnect()
    if is_cut_off(ledger.read().account):
        raise StoreError(f"The store {policy.store!r} cannot be reached, so nothing was booked.")
    AccountClient(ledger, Scope.POOL).book(dollars)
    pool.queue.wake()
    return pool.name


def _own_payer(policy: Policy) -> str | None:
    owners = policy.first_owner
    return payer_for(policy.store, policy.clock, owners[0]).look_up() if owners else None


def _likely_payer(policy: Policy) -> str:
    """For a guard that has no account yet: that of the environment's key, or the only one."""
    states = policy.store.snapshot()
    names = policy.recent_pools or states
    payers = {states[name].payer or name if name in states else name for name in names}
    if len(payers) != 1:
        with suppress(ImportError, ValueError):  # There is no SDK, or no key.
            from gemini_quota._sdk.seam import default_project

            payer = policy.payer(default_project()).look_up()
            if not payers or payer in payers:
                return payer
        known = f"It has {', '.join(sorted(payers))}." if payers else "It has none yet."
        raise ValueError(f"Name the pool to charge, with pool= or --pool. {known}")
    return payers.pop()
