"""Keeps a call's report in the response's headers, since most SDK types take no extra field."""

import json
from typing import TYPE_CHECKING, Any

from google.genai.types import EmbedContentResponse, GenerateContentResponse, HttpResponse

from gemini_quota._integration import REPORT_KEY

_HEADER = "x-gemini-quota"

if TYPE_CHECKING:
    from google.genai.interactions import Interaction, InteractionSSEEvent

Response = GenerateContentResponse | EmbedContentResponse


def report_of(response: "Response | Interaction | InteractionSSEEvent") -> dict[str, Any] | None:
    """Return what the guard did for a response or an interaction.

    In a stream, only the last chunk or event has a report.
    """
    if not isinstance(response, Response):
        return getattr(response, REPORT_KEY, None)
    http = response.sdk_http_response
    text = http and http.headers and http.headers.get(_HEADER)
    return json.loads(text) if text else None


def attach(response: Response, report: dict[str, Any]) -> None:
    http = response.sdk_http_response or HttpResponse()
    headers = {**(http.headers or {}), _HEADER: json.dumps(report)}
    response.sdk_http_response = http.model_copy(update={"headers": headers})
