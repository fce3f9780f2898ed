"""What the server writes back."""

import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# Bytes are written; an event is waited for.
Frame = bytes | threading.Event


@dataclass(frozen=True, slots=True)
class Response:
    status: int | None
    """`None` drops the connection without a word."""
    frames: Sequence[Frame] = ()
    headers: Mapping[str, str] = field(default_factory=dict)
    stream: bool = False
    broken: bool = False
    """Drop the connection after the frames, instead of ending the stream."""
    delay: float = 0.0


def encode(body: object) -> bytes:
    return (body if isinstance(body, str) else json.dumps(body)).encode()
