"""The I/O that a call asks its driver for. A call is a generator of these."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from gemini_quota._call.exchange import Attempt
from gemini_quota._runtime.clock import Bell

R = TypeVar("R")


@dataclass(frozen=True, slots=True)
class UseStore:
    """Run this, which blocks if the store is shared, and send back its result."""

    run: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class Compute:
    """Run this, which keeps the processor busy for a while, and send back its result."""

    run: Callable[[], Any]


@dataclass(frozen=True, slots=True)
class Sleep:
    seconds: float
    bell: Bell


@dataclass(frozen=True, slots=True)
class Request:
    """Send back its answer with a `Reading` of it, or its exception."""

    attempt: Attempt


Effect = UseStore | Compute | Sleep | Request
Steps = Generator[Effect, Any, R]
