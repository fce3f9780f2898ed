"""Finds a call's report in a response."""

import json
from typing import TYPE_CHECKING, Any

from google.genai.types import EmbedContentResponse, GenerateContentResponse

from gemini_quota._integration import REPORT_HEADER, REPORT_KEY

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
    text = http and http.headers and http.headers.get(REPORT_HEADER)
    return json.loads(text) if text else None
