"""The reasons for holding or failing a call that the guard names itself."""

from enum import StrEnum

from gemini_quota._values.diagnosis import Diagnosis, Kind


class Case(StrEnum):
    """A reason that is more exact than its `Kind`. Its value is the diagnosis's `quota_id`."""

    DEADLINE = "deadline"
    JOB_TIMEOUT = "job-timeout"
    BACKGROUND = "background"
    """A background call waits, to leave room for normal calls."""
    DECLARED_MINUTE = "declared-minute-limit"
    DECLARED_DAY = "declared-daily-limit"
    LEARNED_SPEND = "learned-spend-limit"
    BUDGET_TEN_MINUTES = "budget-ten-minutes"
    BUDGET_DAY = "budget-day"
    BUDGET_MONTH = "budget-month"
    TENANT_TEN_MINUTES = "tenant-budget-ten-minutes"
    TENANT_DAY = "tenant-budget-day"
    TENANT_MONTH = "tenant-budget-month"
    JOB_COST = "job-max-cost"
    BUDGET_RESERVED = "budget-reserved"
    """The requests in flight could use up a budget, so the call waits to see what they cost."""
    TENANT_RESERVED = "tenant-budget-reserved"
    JOB_RESERVED = "job-max-cost-reserved"
    KEPT_FOR_NORMAL = "budget-kept-for-normal-calls"
    LEDGER_UNREACHABLE = "ledger-unreachable"
    """The store is down, and this process has no share of the budget that it may spend."""
    NOT_READY = "not-ready"
    """The server gave a temporary 4xx, such as for a file that is still being processed."""

    @property
    def diagnosis(self) -> Diagnosis:
        return Diagnosis(_KINDS.get(self, Kind.BUDGET), quota_id=self.value)


RESERVED = Case.BUDGET_RESERVED, Case.TENANT_RESERVED, Case.JOB_RESERVED

_KINDS = {
    Case.DEADLINE: Kind.DEADLINE,
    Case.JOB_TIMEOUT: Kind.DEADLINE,
    Case.BACKGROUND: Kind.RATE_LIMIT,
    Case.DECLARED_MINUTE: Kind.RATE_LIMIT,
    Case.DECLARED_DAY: Kind.DAILY_QUOTA,
    Case.LEARNED_SPEND: Kind.SPEND_RATE,
    Case.NOT_READY: Kind.OVERLOADED,
}
"""Every other case is about a budget."""


def case_of(cause: Diagnosis) -> str | None:
    """The `Case` that a diagnosis stands for, or else the id of the server's quota."""
    about_request = cause.kind is Kind.OVERLOADED and cause.status in (400, 409)
    return Case.NOT_READY if about_request else cause.quota_id
