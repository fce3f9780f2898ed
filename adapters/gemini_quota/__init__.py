"""The right remedy for each Gemini 429. This package imports no framework."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gemini_quota._classify import classify
    from gemini_quota._guard import QuotaGuard
    from gemini_quota._job.forecast import Forecast
    from gemini_quota._job.job import Job
    from gemini_quota._pool.status import BudgetStatus, ModelStatus
    from gemini_quota._stores.memory import MemoryStore
    from gemini_quota._values.diagnosis import Diagnosis, Kind
    from gemini_quota._values.error import QuotaError
    from gemini_quota._values.events import Event
    from gemini_quota._values.options import Budget, Limits, Shrink
    from gemini_quota._values.price import Price

__all__ = [
    "Budget",
    "BudgetStatus",
    "Diagnosis",
    "Event",
    "Forecast",
    "Job",
    "Kind",
    "Limits",
    "MemoryStore",
    "ModelStatus",
    "Price",
    "QuotaError",
    "QuotaGuard",
    "Shrink",
    "classify",
]

# Loaded on first use, so that a user of `classify` or of the simulator does not pay for the guard.
_MODULES = {
    "Budget": "_values.options",
    "BudgetStatus": "_pool.status",
    "Diagnosis": "_values.diagnosis",
    "Event": "_values.events",
    "Forecast": "_job.forecast",
    "Job": "_job.job",
    "Kind": "_values.diagnosis",
    "Limits": "_values.options",
    "MemoryStore": "_stores.memory",
    "ModelStatus": "_pool.status",
    "Price": "_values.price",
    "QuotaError": "_values.error",
    "QuotaGuard": "_guard",
    "Shrink": "_values.options",
    "classify": "_classify",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
