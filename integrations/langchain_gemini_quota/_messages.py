"""Translates LangChain's messages to the guard's turns, and applies a cut to them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.outputs import Generation

from gemini_quota._integration import (
    SIGNED_AT_KEY,
    Attempt,
    Reading,
    Role,
    Turn,
    Usage,
    ending,
    estimate,
    rewritten,
)
from langchain_gemini_quota._media import media_in
from langchain_gemini_quota._signatures import is_signed, with_placeholders

Block = str | dict[str, Any]

_THOUGHT_FIELDS = ("thinking", "reasoning")
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "function_call", "function_call_signature")


def to_turns(messages: Sequence[BaseMessage]) -> list[Turn]:
    """A tool result that the stock model will not send is an empty turn, so nothing refers to it.

    The stock model sends only the first result for the id of each call.
    """
    unanswered = {
        call["id"] for each in messages if isinstance(each, AIMessage) for call in each.tool_calls
    }
    turns = []
    for message in messages:
        is_sent = True
        if isinstance(message, ToolMessage):
            is_sent = message.tool_call_id in unanswered
            unanswered.discard(message.tool_call_id)
        turns.append(to_turn(message) if is_sent else Turn("tool"))
    return turns


def to_turn(message: BaseMessage) -> Turn:
    blocks = _blocks(message)
    texts = tuple(text for text in map(_text, blocks) if text is not None)
    others = [(block, media_in(block)) for block in blocks if isinstance(block, dict)]
    fixed_tokens = sum(media.tokens if media else _fixed_tokens(block) for block, media in others)
    keys = tuple(media.key for _, media in others if media)
    if not isinstance(message, AIMessage):
        return Turn(_role(message), texts, fixed_tokens, media=keys)
    thoughts = [block for block, _ in others if _is_unsigned_thought(block)]
    has_more = any(texts) or message.tool_calls  # Gemini rejects a message with nothing in it.
    return Turn(
        role="model",
        texts=texts,
        fixed_tokens=fixed_tokens + sum(estimate(str(call)) for call in message.tool_calls),
        media=keys,
        calls_tools=bool(message.tool_calls),
        signed=is_signed(message),
        signed_at=message.response_metadata.get(SIGNED_AT_KEY),
        thought_tokens=sum(map(_fixed_tokens, thoughts)) if has_more else 0,
    )


def for_attempt(
    messages: Sequence[BaseMessage], attempt: Attempt, *, interactions: bool
) -> list[BaseMessage]:
    """The messages to send. Those that change are copies."""
    return rewritten(
        messages,
        attempt.cut,
        attempt.resign,
        with_texts=_with_texts,
        without_thoughts=_without_thoughts,
        resigned=partial(with_placeholders, interactions=interactions),
        from_user=HumanMessage,
    )


def read(generation: Generation) -> Reading:
    """Reads an answer that has not passed the tap: one from the Interactions API or a cache."""
    message = getattr(generation, "message", None) or AIMessage(generation.text)
    info = (generation.generation_info or {}) | message.response_metadata
    calls = message.tool_calls or message.invalid_tool_calls
    calls_tools = bool(calls or vars(message).get("tool_call_chunks"))
    others = [block for block in _blocks(message) if _is_other_content(block)]
    thoughts = [b for b in others if isinstance(b, dict) and b.get("type") in _THOUGHT_FIELDS]
    other_content = "audio" in message.additional_kwargs or len(others) > len(thoughts)
    has_content = bool(generation.text) or calls_tools or other_content
    usage: Mapping[str, Any] = message.usage_metadata or {}
    cached = usage.get("input_token_details", {}).get("cache_read", 0)
    return Reading(
        text=generation.text,
        has_content=has_content,
        has_thoughts=bool(thoughts),
        usage=Usage(usage.get("input_tokens", 0), usage.get("output_tokens", 0), cached),
        version=info.get("model_name"),
        tier=info.get("service_tier"),
        **ending(info.get("finish_reason"), has_content=has_content),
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


def _is_other_content(block: Block) -> bool:
    """Whether a block holds something other than text, a tool call or a bare signature."""
    if isinstance(block, str) or (kind := block.get("type")) in ("text", *_CALL_BLOCKS):
        return False
    return kind not in _THOUGHT_FIELDS or bool(block.get(kind))


def _fixed_tokens(block: dict[str, Any]) -> int:
    """The estimated tokens of a block that is not media, such as a thought or code."""
    if not _is_other_content(block):
        return 0
    kind = block.get("type")
    return estimate(str(block[kind] if kind in _THOUGHT_FIELDS else block))


def _is_unsigned_thought(block: Block) -> bool:
    if isinstance(block, str) or block.get("type") not in _THOUGHT_FIELDS:
        return False
    fields = block | (block.get("extras") or {})
    return not (fields.get("signature") or fields.get("thought_signature"))


def _without_thoughts(message: BaseMessage) -> BaseMessage:
    blocks = [block for block in _blocks(message) if not _is_unsigned_thought(block)]
    return message.model_copy(update={"content": blocks})


def _with_texts(message: BaseMessage, texts: Mapping[int, str]) -> BaseMessage:
    """A copy with these texts in place of its own. The old texts' signatures are dropped."""
    if isinstance(message.content, str):
        return message.model_copy(update={"content": texts[0]})
    blocks = list(message.content)
    positions = [at for at, block in enumerate(blocks) if _text(block) is not None]
    for nth, text in texts.items():
        is_plain = isinstance(blocks[positions[nth]], str)
        blocks[positions[nth]] = text if is_plain else {"type": "text", "text": text}
    return message.model_copy(update={"content": blocks})
