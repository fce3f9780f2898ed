"""Where a LangChain message keeps its thought signatures."""

from base64 import b64encode, urlsafe_b64encode
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_google_genai._compat import _classify_model_provider

from gemini_quota._integration import PLACEHOLDER_SIGNATURE

_OF_CALLS = "__gemini_function_call_thought_signatures__"
_FIELDS = ("signature", "thought_signature")


def is_signed(message: BaseMessage) -> bool:
    """By Gemini. The stock model never sends another vendor's signatures."""
    if _is_foreign(message):
        return False
    blocks = message.content if isinstance(message.content, list) else ()
    return bool(message.additional_kwargs.get(_OF_CALLS)) or any(map(_has_signature, blocks))


def resigned(message: BaseMessage, *, interactions: bool) -> BaseMessage:
    """A copy with the placeholder for each signature, and on each tool call."""
    # The stock model decodes a signature for generateContent, and reads it as words for the other.
    placeholder = (urlsafe_b64encode if interactions else b64encode)(PLACEHOLDER_SIGNATURE).decode()
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    if _is_foreign(message):
        # Under that vendor's name, the placeholder would be dropped too.
        message = AIMessage(message.text, tool_calls=calls)
    changes: dict[str, Any] = {}
    if isinstance(message.content, list):
        changes["content"] = [_with(placeholder, block) for block in message.content]
    if calls:
        signatures = {call["id"]: placeholder for call in calls}
        changes["additional_kwargs"] = message.additional_kwargs | {_OF_CALLS: signatures}
    return message.model_copy(update=changes)


def _is_foreign(message: BaseMessage) -> bool:
    return _classify_model_provider(message.response_metadata.get("model_provider")) == "foreign"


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
