"""Passing Ctrl-C on to calls in other threads, which never receive it themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._runtime.threads import in_thread, wait_for

R = TypeVar("R")


class Scope:
    """The calls that one Ctrl-C ends."""

    def __init__(self) -> None:
        self.interrupted = False
        self.bells: set[Bell] = set()

    def interrupt(self) -> None:
        self.interrupted = True
        for bell in self.bells.copy():
            ring(bell)


Scopes = tuple[Scope, ...]

_scopes: ContextVar[Scopes] = ContextVar("gemini_quota_interrupt", default=())


def interruptible(function: Callable[[], R]) -> R:
    """Run a function on a thread. Ctrl-C ends the wait at once, and every call that it has made."""
    return _within(Scope(), function)


def interruptible_items(items: Iterator[R]) -> Iterator[R]:
    """Like `interruptible`, for an iterator. Leaving it early also ends its threads' calls."""
    scope = Scope()
    while taken := _within(scope, lambda: list(islice(items, 1))):
        try:
            yield taken[0]
        except BaseException:
            scope.interrupt()
            raise


def _within(scope: Scope, function: Callable[[], R]) -> R:
    token = _scopes.set((*_scopes.get(), scope))
    try:
        future = in_thread(function)
        while not future.done():
            wait_for(future, 1)
    except BaseException:
        scope.interrupt()
        raise
    finally:
        _scopes.reset(token)
    return future.result()


@contextmanager
def interrupting(scope: Scope) -> Iterator[None]:
    """End a scope's calls in other threads, if Ctrl-C ends this block."""
    try:
        yield
    except KeyboardInterrupt:
        scope.interrupt()
        raise


def scopes_of_batches() -> Scopes:
    return _scopes.get()


def check_interrupt(scopes: Scopes) -> None:
    if any(scope.interrupted for scope in scopes):
        raise KeyboardInterrupt


@contextmanager
def woken_by_interrupt(bell: Bell, scopes: Scopes) -> Iterator[None]:
    for scope in scopes:
        scope.bells.add(bell)
    try:
        check_interrupt(scopes)
        yield
    finally:
        for scope in scopes:
            scope.bells.discard(bell)
    check_interrupt(scopes)
