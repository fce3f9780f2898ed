"""Ends a call that a tenant's budget or a job's `max_cost` has stopped.

LangChain would hand it to the next fallback, and another vendor's model would serve it uncounted.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gemini_quota import QuotaError

Stops = list[QuotaError]
"""The errors of those two caps, among the attempts at one answer."""

_open: ContextVar[tuple[Stops, ...]] = ContextVar("gemini_quota_stops", default=())


def note(error: Exception | None) -> None:
    if isinstance(error, QuotaError):
        is_cap = (error.diagnosis.quota_id or "").startswith(("tenant-budget", "job-max-cost"))
        for stops in _open.get() if is_cap else ():
            stops.append(error)


def is_stopped() -> bool:
    return any(_open.get()[-1:])


@contextmanager
def noting(stops: Stops) -> Iterator[None]:
    """A block of attempts. If they all fail, a cap's error is the one to raise."""
    token = _open.set((*_open.get(), stops))
    try:
        yield
    except QuotaError as error:
        if not stops or error in stops:
            raise
        raise stops[-1] from stops[-1].__cause__
    finally:
        _open.reset(token)
