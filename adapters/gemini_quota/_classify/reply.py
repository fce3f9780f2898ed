"""What the server sent, taken from any HTTP library's response without importing one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gemini_quota._classify.text import flatten


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    status: int | None = None
    headers: Mapping[str, str] | None = None


def read_reply(source: object) -> Reply:
    """Read a response, an operation or batch job, or a body on its own."""
    if status := status_of(source):
        return Reply(flatten(body_of(source)), status, attribute(source, "headers"))
    failure = attribute(source, "error") or source
    if isinstance(message := attribute(failure, "message"), str):
        return Reply(flatten({"code": attribute(failure, "code"), "message": message}))
    return Reply(flatten(failure if isinstance(failure, Mapping) else source))


def status_of(source: object) -> int | None:
    for name in ("status_code", "status", "code"):
        if isinstance(status := attribute(source, name), int) and 100 <= status < 600:
            return int(status)
    return None


def body_of(response: object) -> str | bytes:
    # aiohttp offers a body that it has read only through coroutines, or as `_body`.
    for name in ("content", "text", "body", "_body"):
        if isinstance(body := attribute(response, name), str | bytes) and body:
            return body
    return ""


def attribute(source: object, name: str) -> Any:
    try:
        return getattr(source, name, None)
    except Exception:
        # httpx's properties raise for a stream that is unread or a request that is unset.
        return None
