"""The right remedy for each Gemini 429. This package imports no framework."""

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
