"""Where a LangChain message keeps its thought signatures."""

from base64 import b64encode, urlsafe_b64encode
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from gemini_quota._integration import PLACEHOLDER_SIGNATURE
from langchain_gemini_quota._private import CALL_SIGNATURES_KEY

_GEMINI_PROVIDERS = (None, "google_genai", "google_vertexai")
_FIELDS = ("signature", "thought_signature")


def is_signed(message: BaseMessage) -> bool:
    """Whether Gemini signed the message. The stock model never sends other vendors' signatures."""
    if _is_foreign(message):
        return False
    blocks = message.content if isinstance(message.content, list) else ()
    of_calls = message.additional_kwargs.get(CALL_SIGNATURES_KEY)
    return bool(of_calls) or any(map(_has_signature, blocks))


def with_placeholders(message: BaseMessage, *, interactions: bool) -> BaseMessage:
    """A copy with the placeholder for each signature, and on each tool call."""
    # The stock model decodes a signature for generateContent, and reads it as words for the other.
    placeholder = (urlsafe_b64encode if interactions else b64encode)(PLACEHOLDER_SIGNATURE).decode()
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    if _is_foreign(message):
        # The stock model would drop the placeholder from a message marked as another vendor's.
        message = AIMessage(message.text, tool_calls=calls)
    changes: dict[str, Any] = {}
    if isinstance(message.content, list):
        changes["content"] = [_with(placeholder, block) for block in message.content]
    if calls:
        signatures = {call["id"]: placeholder for call in calls}
        changes["additional_kwargs"] = message.additional_kwargs | {CALL_SIGNATURES_KEY: signatures}
    return message.model_copy(update=changes)


def _is_foreign(message: BaseMessage) -> bool:
    return message.response_metadata.get("model_provider") not in _GEMINI_PROVIDERS


def _has_signature(block: Any) -> bool:
    if not isinstance(block, dict):
        return False
    return any(map(block.get, _FIELDS)) or _has_signature(block.get("extras"))


def _with(placeholder: str, block: Any) -> Any:
    if not _has_signature(block):
        return block
    changes = {field: placeholder for field in _FIELDS if block.get(field)}
    if block.get("extras"):
        changes["extras"] = _with(placeholder, block["extras"])
    return block | changes
