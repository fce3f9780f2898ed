"""What a call asks of the ledger, and the hold that it may get instead."""

import math
from collections.abc import Mapping
from enum import IntEnum

from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._ledger.account import NO_COST, Cost
from gemini_quota._ledger.limit import Limit
from gemini_quota._ledger.state import POOL, Claim, Closure
from gemini_quota._ledger.window import Load, Measure
from gemini_quota._values.cases import RESERVED, Case
from gemini_quota._values.diagnosis import Diagnosis, Kind


class Urgency(IntEnum):
    """How hard a request presses on a model that may not be able to take it."""

    NORMAL = 0
    EAGER = 1
    """The request probes a model that is down as soon as anybody may."""
    INSISTENT = 2
    """The request ignores what we have only inferred. It still obeys every stated limit."""


class Ask(Struct, frozen=True):
    """A request as the ledger sees it. Once it is admitted, it goes back with its outcome."""

    model: str
    load: Load
    """Our estimate of what it will use."""
    limits: tuple[Limit, ...] = ()
    """The limits that the user has declared for it."""
    cost: Cost = NO_COST
    least: float = 0.0
    """The price of its prompt alone."""
    floor: float = math.inf
    """Its worst case under the lowest output cap that it may be given."""
    capped_by: Case | None = None
    """Names the budget that has given it an output cap."""
    payer: str = ""
    """The pool that holds its money, if that is another one."""
    elsewhere: bool = False
    """It is put to its payer, and goes to another pool."""
    has_budget: bool = False
    """The pool or the tenant has a budget, of which this process takes a share in an outage."""
    budget_varies: bool = False
    """A function gives the pool's budget, so having none withdraws the one declared before."""
    margin: float = 1.0
    """The share of the model's real limits that `limits` allow."""
    guessed_tokens: int = 0
    """The part of `load` that is for media of unknown size."""
    background: bool = False
    tenant: str = ""
    batch: bool = False
    """It is a row for the batch tier, where only budgets for a day or longer apply."""
    spend_limited: bool = False
    """Its endpoint documents a spend limit."""
    place_in_chain: int | None = None
    """Its model's place in the call's chain, if a cheaper model follows."""
    variant: str | None = None
    """The model with its tier or built-in tools, which may be refused while plain requests pass."""
    urgency: Urgency = Urgency.NORMAL
    was_refused: bool = False
    refusal_times: Mapping[Kind, float] = {}
    """The longest that this model's recent refusals took to arrive."""
    line: str = ""
    arrived: float = 0.0
    behind: Claim | None = None
    """The calls that wait behind it in its line."""

    sent: float = 0.0
    """When it was admitted. The ledger sets this and the fields below."""
    booked: float = 0.0
    """The time for which its load is reserved: the latest at which the server may count it."""
    pressure: int = 0
    probing: Closure | None = None
    tests: Mapping[Measure, float] = {}
    """For each learned limit that the request goes beyond, what the window held before it."""

    @property
    def meters(self) -> tuple[str, ...]:
        """The names of the meters whose closures stop it."""
        if self.batch:
            return ()
        return (POOL, self.model, self.variant) if self.variant else (POOL, self.model)

    @property
    def budgets(self) -> list[Limit]:
        dollars = (limit for limit in self.limits if limit.measure == "dollars")
        return [limit for limit in dollars if not (self.batch and limit.period.seconds)]

    def plus(self, other: "Ask", times: int = 1) -> "Ask":
        """One ask for this request and so many of the other, as in a lease."""
        load, cost = self.load.plus(other.load.times(times)), self.cost.plus(other.cost, times)
        return replace(self, load=load, cost=cost)


Reason = Diagnosis | Limit | Case
"""What holds a request: a refusal from the server, a limit, or another rule of ours."""


class Hold(Struct, frozen=True):
    """Why a request may not be sent yet."""

    reason: Reason
    wait: float
    """Seconds until it should be over. It is 0 where another request's outcome decides."""
    recheck: float
    """Seconds until asking again could get another reply."""
    skip: bool = False
    """Another model is the better remedy, if there is one."""
    limits: tuple[Limit, ...] = ()
    """The limits that pace the request, from which the calls behind it forecast their waits."""
    uncertain: float = 0.0
    """The part of `wait` that would go if a test showed a learned limit to have risen."""
    certain: bool = True
    """No test of `limits` is due."""
    contested: bool = False
    """Another client may be using the rest of the limit, and would have to share it."""
    queued: bool = False
    """Other calls of this process are ahead, and will wake this one."""
    account: object = None
    """The tenant's, job's or payer's account that it comes from, if it is not from the pool."""
    is_for_ever: bool = False
    """The request alone exceeds a limit, so no wait would help."""

    @classmethod
    def for_ever(cls, reason: Reason) -> "Hold":
        return cls(reason, math.inf, math.inf, skip=True, is_for_ever=True)

    @property
    def lacks_room(self) -> bool:
        """The requests in flight could use up a budget, and each that ends makes room."""
        return self.reason in RESERVED

    @property
    def cause(self) -> Diagnosis:
        return self.reason if isinstance(self.reason, Diagnosis) else self.reason.diagnosis
