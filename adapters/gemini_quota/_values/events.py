"""The one record that hooks, logs and `track()` receive."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from gemini_quota._values.diagnosis import Kind

EventType = Literal[
    "answer", "failure", "refusal", "wait", "fallback", "shrink", "recovery", "budget"
]

REPORT_KEY = "gemini_quota"
"""The name under which a response has the guard's report."""

UNUSABLE = "unusable"
"""The `code` of an answer that was returned although it is empty, blocked or malformed."""
NEXT_FALLBACK = "the next fallback"
"""Stands for the model in a `fallback` event's detail, when the framework picks the next one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened to one call. It never holds a prompt or a key."""

    type: EventType
    time: datetime
    pool: str
    model: str
    """The model that answered, refused, was waited for or was passed over."""
    kind: Kind | None = None
    status: int | None = None
    code: str | None = None
    quota_id: str | None = None
    limit: int | None = None
    """The limit that the server stated."""
    requests: int = 1
    """How many requests the call counts as. Each embedded text is one."""
    input_tokens: int = 0
    """The server's count for an answer, and otherwise our estimate."""
    output_tokens: int = 0
    wait: float = 0.0
    """The seconds that a `wait` should last. On a call's last event, the seconds it waited."""
    detail: str = ""
    """One sentence for people, in our own words."""
    call: str | None = None
    """An id that all events of a call share. The last of them is an `answer` or a `failure`."""
    label: str | None = None
    """From `guard.track(label=…)`."""
    shrunk: dict[str, Any] | None = field(default=None, hash=False)
    """Each setting that was lowered, with its value before and after."""
    cost: float | None = None
    """Estimated dollars for the whole call, on its last event. `None` without a price."""
    cached_tokens: int = 0
    tenant: str | None = None
    """A digest of the name given to `guard.options(tenant=…)`."""
