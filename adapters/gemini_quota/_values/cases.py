"""Causes that need their own remedy or words, beyond their kind's. The id is the `quota_id`."""

from gemini_quota._values.diagnosis import Diagnosis, Kind

DEADLINE = "deadline"
BACKGROUND = "background"
DECLARED_MINUTE = "declared-minute-limit"
DECLARED_DAY = "declared-daily-limit"
LEARNED_SPEND = "learned-spend-limit"
BUDGET_TEN_MINUTES = "budget-ten-minutes"
BUDGET_DAY = "budget-day"
BUDGET_MONTH = "budget-month"
NOT_READY = "not-ready"
"""A 4xx that passes, such as for a file that is still being processed."""

OUT_OF_TIME = Diagnosis(Kind.NETWORK, quota_id=DEADLINE)
YIELDING = Diagnosis(Kind.RATE_LIMIT, quota_id=BACKGROUND)


def case_of(cause: Diagnosis) -> str | None:
    about_request = cause.kind is Kind.OVERLOADED and cause.status in (400, 409)
    return NOT_READY if about_request else cause.quota_id
