"""The right remedy for each Gemini 429. This package imports no framework."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gemini_quota._classify import classify
    from gemini_quota._diagnosis import Diagnosis, Kind
    from gemini_quota._error import QuotaError
    from gemini_quota._events import Event
    from gemini_quota._guard import QuotaGuard
    from gemini_quota._options import Limits, Shrink
    from gemini_quota._status import ModelStatus
    from gemini_quota._stores.memory import MemoryStore

__all__ = [
    "Diagnosis",
    "Event",
    "Kind",
    "Limits",
    "MemoryStore",
    "ModelStatus",
    "QuotaError",
    "QuotaGuard",
    "Shrink",
    "classify",
]

# Loaded on first use, so that a user of `classify` or of the simulator does not pay for the guard.
_MODULES = {
    "Diagnosis": "_diagnosis",
    "Event": "_events",
    "Kind": "_diagnosis",
    "Limits": "_options",
    "MemoryStore": "_stores.memory",
    "ModelStatus": "_status",
    "QuotaError": "_error",
    "QuotaGuard": "_guard",
    "Shrink": "_options",
    "classify": "_classify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
