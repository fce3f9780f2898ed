"""What the server writes back."""

import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

# Bytes are written, an event is waited for, and a number is seconds of silence on the clock.
Frame = bytes | threading.Event | float


@dataclass(slots=True)
class Response:
    status: int | None
    """`None` drops the connection without sending anything."""
    frames: list[Frame] = field(default_factory=list)
    headers: Mapping[str, str] = field(default_factory=dict)
    stream: bool = False
    broken: bool = False
    """Drop the connection after the frames, instead of ending the stream."""
    delay: float = 0.0
    """Real seconds before the first byte."""
    wait: float = 0.0
    """Seconds on the clock before the first byte."""
    release: Callable[[], None] = lambda: None
    """The server calls this once the response has been written, or its client has gone."""


def encode(body: object) -> bytes:
    return (body if isinstance(body, str) else json.dumps(body)).encode()
