"""Passing Ctrl-C on to calls in other threads, which never receive it themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

from gemini_quota._runtime.clock import Bell, ring
from gemini_quota._runtime.threads import in_thread, wait_for

R = TypeVar("R")


class _Scope:
    def __init__(self) -> None:
        self.interrupted = False
        self.bells: set[Bell] = set()

    def interrupt(self) -> None:
        self.interrupted = True
        for bell in self.bells.copy():
            ring(bell)


_scopes: ContextVar[tuple[_Scope, ...]] = ContextVar("gemini_quota_interrupt", default=())


def interruptible(function: Callable[[], R]) -> R:
    """Call a function that waits for threads. Ctrl-C ends it at once, and every call in them."""
    return _within(_Scope(), function)


def interruptible_items(items: Iterator[R]) -> Iterator[R]:
    """The same for an iterator, whose threads run on between items. To leave it ends them too."""
    scope = _Scope()
    while taken := _within(scope, lambda: list(islice(items, 1))):
        try:
            yield taken[0]
        except BaseException:
            scope.interrupt()
            raise


def _within(scope: _Scope, function: Callable[[], R]) -> R:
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


def may_be_interrupted() -> bool:
    return bool(_scopes.get())


def check_interrupt() -> None:
    if any(scope.interrupted for scope in _scopes.get()):
        raise KeyboardInterrupt


@contextmanager
def woken_by_interrupt(bell: Bell) -> Iterator[None]:
    for scope in (scopes := _scopes.get()):
        scope.bells.add(bell)
    try:
        check_interrupt()
        yield
    finally:
        for scope in scopes:
            scope.bells.discard(bell)
    check_interrupt()
