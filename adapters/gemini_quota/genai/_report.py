"""A call's report, kept among the response's headers: the SDK's types take no other field."""

import json
from typing import Any

from google.genai.types import EmbedContentResponse, GenerateContentResponse, HttpResponse

_HEADER = "x-gemini-quota"

Response = GenerateContentResponse | EmbedContentResponse


def report_of(response: Response) -> dict[str, Any] | None:
    """What the guard did for this response. Of a stream's chunks, only the last has a report."""
    http = response.sdk_http_response
    text = http and http.headers and http.headers.get(_HEADER)
    return json.loads(text) if text else None


def attach(response: Response, report: dict[str, Any]) -> None:
    http = response.sdk_http_response or HttpResponse()
    headers = {**(http.headers or {}), _HEADER: json.dumps(report)}
    response.sdk_http_response = http.model_copy(update={"headers": headers})
