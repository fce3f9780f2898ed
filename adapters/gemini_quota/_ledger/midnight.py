"""When a daily quota comes back."""

from datetime import UTC, datetime, time, timedelta, tzinfo
from typing import TypeGuard
from zoneinfo import ZoneInfo

# A daily error often carries the delay of the minute window, which says nothing about the day.
_TRUSTED_DELAY = 300.0
_LONGEST_DAY = 25 * 3600.0


def pacific() -> tzinfo:
    return ZoneInfo("America/Los_Angeles")


def next_midnight(now: float, zone: tzinfo) -> float:
    tomorrow = datetime.fromtimestamp(now, zone).date() + timedelta(days=1)
    return datetime.combine(tomorrow, time(), zone).timestamp()


def next_month(now: float, zone: tzinfo) -> float:
    first = (datetime.fromtimestamp(now, zone).date().replace(day=28) + timedelta(4)).replace(day=1)
    return datetime.combine(first, time(), zone).timestamp()


def names_reset(delay: float | None) -> TypeGuard[float]:
    return delay is not None and delay > _TRUSTED_DELAY


def daily_reset(now: float, delay: float | None) -> float:
    """Google documents midnight Pacific, and resets at 00:00 UTC have been measured."""
    if names_reset(delay):
        return now + min(delay, _LONGEST_DAY)
    return min(next_midnight(now, pacific()), next_midnight(now, UTC))
