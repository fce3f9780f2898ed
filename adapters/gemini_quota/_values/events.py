"""The one record that hooks, logs and `track()` receive."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from gemini_quota._values.diagnosis import Kind

EventType = Literal["answer", "refusal", "wait", "fallback", "shrink", "recovery"]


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
    """What the call counts for against a request limit: a batch of embeddings, one a text."""
    input_tokens: int = 0
    """As the server reported for an answer, else our estimate."""
    output_tokens: int = 0
    wait: float = 0.0
    """Seconds: of a `wait`, how long it should last; of an `answer`, how long the call waited."""
    detail: str = ""
    """One sentence for people, in our own words."""
