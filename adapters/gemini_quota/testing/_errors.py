"""Gemini's errors, in its own words and in the shape of each API."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._request import Json, Request
from gemini_quota.testing._response import encode

RPC = "type.googleapis.com/google.rpc."

# An HTTP status, as generateContent names it and as the Interactions API does.
_CODES = {
    400: ("INVALID_ARGUMENT", "invalid_request"),
    403: ("PERMISSION_DENIED", "permission_denied"),
    404: ("NOT_FOUND", "not_found"),
    429: ("RESOURCE_EXHAUSTED", "too_many_requests"),
    503: ("UNAVAILABLE", "service_unavailable"),
}


@dataclass(eq=False)
class ApiError(Exception):
    """An error response. Whatever refuses a request raises it."""

    kind: Kind | None
    status: int | None
    body: object = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    def in_stream(self, request: Request) -> bytes:
        """The error as it arrives after the HTTP 200 has been sent."""
        if not isinstance(self.body, Mapping):
            return encode(self.body)
        if request.method == "interactions":
            return b"event: error\ndata: %b\n\n" % encode({**self.body, "event_type": "error"})
        # generateContent abandons its SSE framing here.
        return encode(json.dumps(self.body, indent=2) + "\n")


def api_error(
    request: Request,
    kind: Kind,
    status: int,
    message: str,
    *,
    details: Sequence[Json] = (),
    delay: float | None = None,
) -> ApiError:
    name, code = _CODES[status]
    if request.method == "interactions":
        headers = {} if delay is None else {"Retry-After": str(math.ceil(delay))}
        return ApiError(kind, status, {"error": {"message": message, "code": code}}, headers)
    if delay is not None:
        details = [*details, {"@type": RPC + "RetryInfo", "retryDelay": f"{int(delay)}s"}]
    error: Json = {"code": status, "message": message, "status": name}
    if details:
        error["details"] = list(details)
    # The OpenAI-compatible endpoint sends Gemini's own error, inside a list.
    body = [{"error": error}] if request.method == "completions" else {"error": error}
    return ApiError(kind, status, body)


def bad_request(request: Request, message: str) -> ApiError:
    return api_error(request, Kind.BAD_REQUEST, 400, message)


def not_found(request: Request, message: str = "Requested entity was not found.") -> ApiError:
    return api_error(request, Kind.BAD_REQUEST, 404, message)


def require_key(request: Request) -> None:
    if not request.project:
        raise api_error(request, Kind.AUTH, 403, "Method doesn't allow unregistered callers.")
