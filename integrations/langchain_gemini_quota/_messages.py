"""LangChain's messages, to the guard's terms and back."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import ChatGeneration

from gemini_quota._integration import (
    MEDIA_TOKENS,
    SIGNED_AT_KEY,
    Attempt,
    Reading,
    Role,
    Turn,
    estimate,
)
from langchain_gemini_quota._signatures import is_signed, with_placeholders

Block = str | dict[str, Any]

_THOUGHT_FIELDS = ("thinking", "reasoning")
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "function_call", "function_call_signature")


def to_turn(message: BaseMessage) -> Turn:
    blocks = _blocks(message)
    texts = tuple(text for text in map(_text, blocks) if text is not None)
    fixed_tokens = sum(map(_fixed_tokens, blocks))
    if not isinstance(message, AIMessage):
        return Turn(_role(message), texts, fixed_tokens)
    return Turn(
        role="model",
        texts=texts,
        fixed_tokens=fixed_tokens + sum(estimate(str(call)) for call in message.tool_calls),
        calls_tools=bool(message.tool_calls),
        signed=is_signed(message),
        signed_at=message.response_metadata.get(SIGNED_AT_KEY),
    )


def for_attempt(
    messages: Sequence[BaseMessage], attempt: Attempt, *, interactions: bool
) -> list[BaseMessage]:
    """The messages to send. Those that change are copies."""
    result = list(messages)
    for position in attempt.resign:
        result[position] = with_placeholders(result[position], interactions=interactions)
    if attempt.cut is None:
        return result
    for (position, nth), text in attempt.cut.texts.items():
        result[position] = _with_text(result[position], nth, text)
    return [kept for position, kept in enumerate(result) if position not in attempt.cut.dropped]


def read(generation: ChatGeneration) -> Reading:
    message = generation.message
    assert isinstance(message, AIMessage)
    reason = (generation.generation_info or {}).get("finish_reason")
    blocked = (message.response_metadata.get("prompt_feedback") or {}).get("block_reason")
    broken_call = reason == "MALFORMED_FUNCTION_CALL"
    calls = message.tool_calls or message.invalid_tool_calls
    calls_tools = bool(calls or vars(message).get("tool_call_chunks"))
    other_content = "audio" in message.additional_kwargs or any(
        map(_fixed_tokens, _blocks(message))
    )
    usage = message.usage_metadata
    return Reading(
        text=generation.text,
        has_content=bool(generation.text) or calls_tools or other_content,
        finished=bool(reason or blocked),
        cut_short=reason == "MAX_TOKENS" or broken_call,
        input_tokens=usage["input_tokens"] if usage else 0,
        output_tokens=usage["output_tokens"] if usage else 0,
    )


def _role(message: BaseMessage) -> Role:
    if isinstance(message, SystemMessage):
        return "system"
    return "tool" if isinstance(message, ToolMessage | FunctionMessage) else "user"


def _blocks(message: BaseMessage) -> Sequence[Block]:
    return [message.content] if isinstance(message.content, str) else message.content


def _text(block: Block) -> str | None:
    if isinstance(block, str):
        return block
    return block.get("text") if block.get("type") == "text" else None


def _fixed_tokens(block: Block) -> int:
    if isinstance(block, str) or block.get("type") in ("text", *_CALL_BLOCKS):
        return 0
    if (kind := block.get("type")) in _THOUGHT_FIELDS:
        return estimate(str(block.get(kind) or ""))
    return MEDIA_TOKENS


def _with_text(message: BaseMessage, nth: int, text: str) -> BaseMessage:
    if isinstance(message.content, str):
        return message.model_copy(update={"content": text})
    blocks = list(message.content)
    position = [at for at, block in enumerate(blocks) if _text(block) is not None][nth]
    block = blocks[position]
    blocks[position] = text if isinstance(block, str) else block | {"text": text}
    return message.model_copy(update={"content": blocks})
