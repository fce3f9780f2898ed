"""A Gemini simulator and virtual time, for testing an app against quotas without a key."""

from gemini_quota.testing._clock import VirtualClock
from gemini_quota.testing._conditions import Conditions
from gemini_quota.testing._fake import FakeGemini
from gemini_quota.testing._loop import VirtualLoop
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import Request
from gemini_quota.testing._script import Failure, Reply

__all__ = [
    "Conditions",
    "Failure",
    "FakeGemini",
    "Quota",
    "Reply",
    "Request",
    "Spend",
    "VirtualClock",
    "VirtualLoop",
]
