"""The I/O that a call asks its driver for. A call is a generator that yields these effects."""

from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from gemini_quota._runtime.clock import Bell
from gemini_quota._runtime.interrupt import Scopes

R = TypeVar("R")


class UseStore(Struct, frozen=True):
    """Run this, which blocks if the store is shared, and send back its result."""

    run: Callable[[], Any]


class Compute(Struct, frozen=True):
    """Run this, which blocks for a while, and send back its result."""

    run: Callable[[], Any]


class Either(Struct, frozen=True):
    """Run the first in a thread, or await the second in a task, and send back the result."""

    run: Callable[[], Any]
    arun: Callable[[], Awaitable[Any]]


class Sleep(Struct, frozen=True):
    seconds: float
    bell: Bell
    scopes: Scopes


class Spawn(Struct, frozen=True):
    """Run these steps beside the caller, and send back a future. Cancelling it gives them up."""

    steps: "Steps[Any]"


class Emit(Struct, frozen=True):
    """Give these to the stream's reader. If it wants no more, `ReaderLeft` is thrown in."""

    items: Sequence[Any]


class Pause(Struct, frozen=True):
    """Raise this to the driver's caller. The steps go on from here when they are driven again."""

    signal: BaseException


class ReaderLeft(BaseException):
    """The steps may go on, to settle what they have begun.

    If the garbage collector finds a stream first, they get `GeneratorExit` instead.
    """


Steps = Generator[UseStore | Compute | Either | Sleep | Spawn | Emit | Pause, Any, R]
