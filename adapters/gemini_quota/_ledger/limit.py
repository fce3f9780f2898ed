"""The one type for a rate limit, a daily limit, the spend limit and a budget."""

from enum import StrEnum

from msgspec import Struct

from gemini_quota._ledger.window import Measure, Period
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import Diagnosis, Kind
from gemini_quota._values.options import Budget, Limits


class Scope(StrEnum):
    """Whose requests count against a limit."""

    MODEL = "model"
    POOL = "pool"
    TENANT = "tenant"
    JOB = "job"
    BACKGROUND = "background"
    """The pool's requests count, but only background work is stopped."""


_DECLARED = {
    (Scope.MODEL, Period.MINUTE): Case.DECLARED_MINUTE,
    (Scope.MODEL, Period.DAY): Case.DECLARED_DAY,
    (Scope.POOL, Period.TEN_MINUTES): Case.BUDGET_TEN_MINUTES,
    (Scope.POOL, Period.DAY): Case.BUDGET_DAY,
    (Scope.POOL, Period.MONTH): Case.BUDGET_MONTH,
    (Scope.TENANT, Period.TEN_MINUTES): Case.TENANT_TEN_MINUTES,
    (Scope.TENANT, Period.DAY): Case.TENANT_DAY,
    (Scope.TENANT, Period.MONTH): Case.TENANT_MONTH,
    (Scope.JOB, Period.EVER): Case.JOB_COST,
    (Scope.BACKGROUND, Period.DAY): Case.KEPT_FOR_NORMAL,
    (Scope.BACKGROUND, Period.MONTH): Case.KEPT_FOR_NORMAL,
}
_LACKS_ROOM = {Scope.TENANT: Case.TENANT_RESERVED, Scope.JOB: Case.JOB_RESERVED}


class Limit(Struct, frozen=True):
    """At most `amount` of a measure in a period. For a declared limit, its margin is applied."""

    scope: Scope
    measure: Measure
    period: Period
    amount: float
    learned: bool = False

    @classmethod
    def of_google(cls, measure: Measure, amount: float) -> "Limit":
        """Google limits a project's dollars in ten minutes, and each model's traffic in one."""
        if measure == "dollars":
            return cls(Scope.POOL, measure, Period.TEN_MINUTES, amount, learned=True)
        return cls(Scope.MODEL, measure, Period.MINUTE, amount, learned=True)

    @property
    def lacks_room(self) -> Case:
        """Why a request waits or is capped, if those in flight could use up this budget."""
        return _LACKS_ROOM.get(self.scope, Case.BUDGET_RESERVED)

    @property
    def diagnosis(self) -> Diagnosis:
        """The limit as errors and events name it."""
        case = Case.LEARNED_SPEND if self.learned else _DECLARED[self.scope, self.period]
        if self.measure == "dollars":
            return case.diagnosis
        if self.learned:
            return Diagnosis(Kind.RATE_LIMIT, self.measure, limit=round(self.amount))
        kind = case.diagnosis.kind
        return Diagnosis(kind, self.measure, limit=round(self.amount), quota_id=case.value)


def model_limits(limits: Limits | None) -> list[Limit]:
    if limits is None:
        return []
    figures: list[tuple[Measure, Period, int | None]] = [
        ("requests", Period.MINUTE, limits.rpm),
        ("input_tokens", Period.MINUTE, limits.tpm),
        ("requests", Period.DAY, limits.rpd),
    ]
    return [
        Limit(Scope.MODEL, measure, period, max(1, int(round(most * limits.margin, 6))))
        for measure, period, most in figures
        if most
    ]


def budget_limits(budget: Budget | None, scope: Scope = Scope.POOL) -> list[Limit]:
    if budget is None:
        return []
    figures = {
        Period.MONTH: budget.month,
        Period.DAY: budget.day,
        Period.TEN_MINUTES: budget.ten_minutes,
    }
    given = ((period, most) for period, most in figures.items() if most is not None)
    return [Limit(scope, "dollars", period, most * budget.margin) for period, most in given]
