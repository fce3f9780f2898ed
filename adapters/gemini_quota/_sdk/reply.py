"""What a `GenerateContentResponse`, or a chunk of one, says."""

from typing import Any

from gemini_quota._sdk.demands import word
from gemini_quota._sdk.usage import generation_usage

_TRAFFIC_TYPES = {
    "on_demand": "standard",
    "on_demand_flex": "flex",
    "on_demand_priority": "priority",
}
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE")
_NOT_CONTENT = {"thought", "thought_signature", "part_metadata"}


def reasons_of(reply: Any) -> dict[int, str | None]:
    """Why each candidate ended, by its index, or `None` for one that is still being written.

    A blocked prompt's reason counts as the first candidate's. Reasons are as Gemini spells them.
    """
    reasons = {
        candidate.index or position: candidate.finish_reason
        for position, candidate in enumerate(reply.candidates or ())
        if candidate.finish_reason or has_content(reply) or has_thoughts(reply)
    }
    if blocked := reply.prompt_feedback and reply.prompt_feedback.block_reason:
        reasons[0] = reasons.get(0) or blocked
    return {index: word(reason).upper() if reason else None for index, reason in reasons.items()}


def has_checkpoint(reply: Any) -> bool:
    """Whether it carries a token from which another request can go on."""
    return bool(reply.candidates and getattr(reply.candidates[0], "continuation_token", None))


def ending(reason: str | None, *, has_content: bool) -> dict[str, Any]:
    """The fields of a `Reading` that say how an answer ended."""
    malformed, empty = reason in _MALFORMED, reason == "STOP" and not has_content
    return {
        "finished": reason is not None,
        "reason": reason,
        "cut_short": reason == "MAX_TOKENS" or malformed,
        "fault": "malformed" if malformed else "empty" if empty else None,
    }


def text_of(reply: Any) -> str:
    return "".join(part.text for part in _parts(reply) if part.text and not part.thought)


def has_content(reply: Any) -> bool:
    """Whether it holds more than thoughts. With `should_return_http_response`, a body counts."""
    raw = reply.sdk_http_response and reply.sdk_http_response.body
    return bool(raw) or any(
        getattr(part, name)
        for part in _parts(reply)
        if not part.thought
        for name in part.model_fields_set - _NOT_CONTENT
    )


def has_thoughts(reply: Any) -> bool:
    return any(part.thought and (part.text or part.inline_data) for part in _parts(reply))


def metering(reply: Any) -> dict[str, Any]:
    """The fields of a `Reading` that decide the price, as far as the reply states them."""
    fields = {"version": reply.model_version, "tier": _tier(reply)}
    if reply.usage_metadata:
        fields["usage"] = generation_usage(reply.usage_metadata)
    return {name: value for name, value in fields.items() if value}


def _parts(reply: Any) -> list[Any]:
    content = reply.candidates and reply.candidates[0].content
    return (content and content.parts) or []


def _tier(reply: Any) -> str | None:
    """The tier that served it. SDK 2 shows it only in a header, and Vertex as a traffic type."""
    usage = vars(reply.usage_metadata) if reply.usage_metadata else {}
    response = reply.sdk_http_response
    headers = {
        name.lower(): value for name, value in ((response and response.headers) or {}).items()
    }
    tier = usage.get("service_tier") or headers.get("x-gemini-service-tier")
    if tier and word(tier) != "unspecified":
        return word(tier)
    return _TRAFFIC_TYPES.get(word(usage.get("traffic_type")))
