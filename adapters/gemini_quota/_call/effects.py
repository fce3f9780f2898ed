"""The I/O that a call asks its driver for. A call is a generator that yields these effects."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from msgspec import Struct

from gemini_quota._call.plan import Plan
from gemini_quota._runtime.clock import Bell
from gemini_quota._values.events import Event

R = TypeVar("R")


class UseStore(Struct, frozen=True):
    """Run this, which blocks if the store is shared, and send back its result."""

    run: Callable[[], Any]


class Compute(Struct, frozen=True):
    """Run this, which keeps the processor busy for a while, and send back its result."""

    run: Callable[[], Any]


class Sleep(Struct, frozen=True):
    seconds: float
    bell: Bell


class Request(Struct, frozen=True):
    """Send this request, and send back a future of its outcome. Cancelling that gives it up."""

    plan: Plan
    detached: bool
    """The call must keep running meanwhile. Otherwise the driver may wait for the outcome."""


class Announce(Struct, frozen=True):
    wait: Event


Effect = UseStore | Compute | Sleep | Request | Announce
Steps = Generator[Effect, Any, R]
