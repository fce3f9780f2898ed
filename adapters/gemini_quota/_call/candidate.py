"""One model of a call's chain: where its requests go, and what has become of them."""

import math
from dataclasses import dataclass
from functools import cached_property

from gemini_quota._call.refit import Refit
from gemini_quota._call.sizes import Notes, PromptSize, notes_on
from gemini_quota._call.spec import CallSpec
from gemini_quota._ledger import prices
from gemini_quota._ledger.ask import Hold, Urgency
from gemini_quota._ledger.limit import Limit, Scope, budget_limits
from gemini_quota._ledger.remedy import STOCK_TRIES, Action, Strike, remedy_for
from gemini_quota._ledger.window import Load
from gemini_quota._pool.accounts import AccountClient, Accounts
from gemini_quota._pool.model import Model
from gemini_quota._pool.pool import Pool
from gemini_quota._pool.silences import Speed
from gemini_quota._pool.wait_queue import LineName
from gemini_quota._report.advice import SkipReason
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.price import Usage
from gemini_quota._values.route import SEARCHING, Route


@dataclass(eq=False)
class Candidate:
    """All times are monotonic."""

    spec: CallSpec
    size: PromptSize
    index: int
    route: Route
    pool: Pool
    skip_reason: SkipReason | None = None
    """Why the model can never take this call."""
    hold: Hold | None = None
    """Why the ledger turned the call away. It is cleared whenever time has passed."""
    urgency: Urgency = Urgency.NORMAL
    """How urgently the call had asked when it got `hold`."""
    cause: Diagnosis = Diagnosis(Kind.OTHER)  # noqa: RUF009 (it is frozen)
    """The latest reason why the model has not answered."""
    error: Exception | None = None
    failures: int = 0
    """How many refusals in a row have had the same remedy."""
    tries: int = STOCK_TRIES
    """After this many failures, the call prefers the next model."""
    failing_since: float = 0.0
    not_before: float = 0.0
    """The end of the call's own backoff."""
    waited: float = 0.0
    first_sent: float = math.inf
    speed: Speed | None = None
    """How quickly it has lately answered. Only a call with a deadline looks this up."""
    unreliable: bool = False
    """Other calls have lately had to give up its requests."""
    line: LineName | None = None
    """The line that the call waits in for this model. Its first ask decides that."""
    answered_before: tuple[int, float] = (0, 0.0)
    """For a batch row, the model's answers and their dollars when the call began."""

    @property
    def is_batch(self) -> bool:
        return self.route.tier == "batch"

    @property
    def exhausted(self) -> bool:
        return self.failing and self.failures >= self.tries

    @property
    def failing(self) -> bool:
        """Whether the model gives errors that name no limit, which a retry may or may not cure."""
        remedy = remedy_for(self.cause)
        return remedy.action is Action.BACK_OFF and remedy.scope != "call"

    def held(self, hold: Hold, urgency: Urgency) -> None:
        # If the hold is for the call's own error, keep that error: it has the server's message.
        cause, own = hold.cause, self.cause
        same = cause.kind is own.kind and remedy_for(cause) is remedy_for(own)
        self.cause = own if same or cause.kind is Kind.DEADLINE else cause
        self.hold, self.urgency = hold, urgency

    def refused(self, error: Exception, cause: Diagnosis, jitter: float, now: float) -> None:
        remedy = remedy_for(cause)
        if not self.failures or remedy.action is not remedy_for(self.cause).action:
            self.failures, self.failing_since = 0, now
        self.error, self.cause, self.failures = error, cause, self.failures + 1
        strike = Strike(self.failures, cause.retry_after, jitter)
        self.not_before = now + (remedy.retry_in(strike) if remedy.action is Action.BACK_OFF else 0)

    def skip(self, reason: SkipReason, cause: Diagnosis) -> None:
        self.skip_reason, self.cause = reason, cause

    @cached_property
    def model(self) -> Model:
        return self.pool.model(self.route.variant or self.route.meter)

    @cached_property
    def notes(self) -> Notes:
        return notes_on(self.route.project.credential, self.route.name)

    @cached_property
    def refit(self) -> Refit:
        return Refit(self.notes.rejected_settings)

    @property
    def load(self) -> Load:
        """The request's size, which answers since the call began may have corrected."""
        return Load(self.spec.requests, self.notes.input(self.size, self.route.cache))

    @cached_property
    def payer(self) -> Pool:
        name = self.spec.payer.pool
        return self.pool if name == self.pool.name else self.spec.policy.pool(name)

    @cached_property
    def budgets(self) -> list[Limit]:
        """Those of the guard's budgets that this model's pool keeps. The payer keeps the rest."""
        limits = budget_limits(self.spec.options.budget)
        return [each for each in limits if each.period.seconds or self.payer is self.pool]

    @cached_property
    def accounts(self) -> Accounts:
        """The guard and the tenant each have one account for all models, which the payer keeps."""
        options, payer = self.spec.options, self.payer
        accounts: list[AccountClient] = []
        if options.tenant or options.tenant_budget:
            limits = tuple(budget_limits(options.tenant_budget, Scope.TENANT))
            accounts.append(AccountClient(payer.tenant(options.tenant or ""), Scope.TENANT, limits))
        accounts += reversed(options.accounts)
        if payer is not self.pool:
            limits = tuple(b for b in budget_limits(options.budget) if b not in self.budgets)
            accounts.append(AccountClient(payer.ledger, Scope.POOL, limits))
        return tuple(accounts)

    def cost(
        self, usage: Usage, version: str | None = None, tier: str | None = None
    ) -> float | None:
        """Dollars, or `None` without a price. An alias costs what its latest model does."""
        route = self.route
        return prices.cost(
            usage,
            model=route.name,
            version=version or self.pool.ledger.seen.versions.get(route.name),
            tier=tier or route.tier,
            overrides=self.spec.options.prices,
            at=self.spec.policy.clock.now(),
            regional=route.project.regional,
            maps=route.tools & SEARCHING == {"google_maps"},
        )
