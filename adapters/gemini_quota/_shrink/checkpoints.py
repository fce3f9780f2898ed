"""Lets a call's deadline stop the planning of a cut, which takes seconds for a megabyte."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_check: ContextVar[Callable[[], None]] = ContextVar("gemini_quota_check", default=lambda: None)


@contextmanager
def checked_by(check: Callable[[], None]) -> Iterator[None]:
    """Within this block, each checkpoint calls `check`, which raises to stop the work."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


def checkpoint() -> None:
    """Every loop over the text of a prompt calls this between its pieces."""
    _check.get()()
