"""Translates LlamaIndex's messages to the guard's turns, and applies a cut to them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from llama_index.core.base.llms.types import (
    AudioBlock,
    ChatMessage,
    DocumentBlock,
    ImageBlock,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
    VideoBlock,
)
from llama_index.core.output_parsers.pydantic import PYDANTIC_FORMAT_TMPL

from gemini_quota._integration import (
    PLACEHOLDER_SIGNATURE,
    SIGNED_AT_KEY,
    Attempt,
    Media,
    Role,
    Turn,
    estimate,
    media_of,
    rewritten,
)

_SIGNATURES = "thought_signatures"
_SCHEMA_PHRASE = PYDANTIC_FORMAT_TMPL.partition("{")[0].strip()
_ROLES: dict[MessageRole, Role] = {
    MessageRole.SYSTEM: "system",
    MessageRole.DEVELOPER: "system",
    MessageRole.ASSISTANT: "model",
    MessageRole.CHATBOT: "model",
    MessageRole.MODEL: "model",
    MessageRole.TOOL: "tool",
    MessageRole.FUNCTION: "tool",
}


def to_turn(message: ChatMessage) -> Turn:
    extras = message.additional_kwargs
    media = [found for found in map(_media, message.blocks) if found]
    thoughts = [message.blocks[at] for at in _unsigned_thoughts(message)]
    has_more = message.content or _calls_tools(message)  # Gemini rejects an empty message.
    return Turn(
        role="tool" if extras.get("tool_call_id") else _ROLES.get(message.role, "user"),
        texts=tuple(block.text for block in _text_blocks(message)),
        fixed_tokens=sum(map(_fixed_tokens, message.blocks)) + sum(each.tokens for each in media),
        media=tuple(each.key for each in media),
        calls_tools=_calls_tools(message) or bool(extras.get("tool_calls")),
        signed=any(extras.get(_SIGNATURES) or ()),
        signed_at=extras.get(SIGNED_AT_KEY),
        thought_tokens=sum(map(_fixed_tokens, thoughts)) if thoughts and has_more else 0,
    )


def asks_for_schema(turns: Sequence[Turn]) -> bool:
    """Whether a Pydantic output parser has put its schema into the text of the prompt."""
    return any(_SCHEMA_PHRASE in text for turn in turns for text in turn.texts)


def for_attempt(messages: Sequence[ChatMessage], attempt: Attempt) -> list[ChatMessage]:
    """The messages to send. All are copies, because the stock model changes what it is given."""
    return rewritten(
        list(map(_copy, messages)),
        attempt.cut,
        attempt.resign,
        with_texts=_with_texts,
        without_thoughts=_without_thoughts,
        resigned=_resigned,
        from_user=lambda text: ChatMessage(text),
    )


def has_image(message: ChatMessage) -> bool:
    return any(isinstance(block, ImageBlock) for block in message.blocks)


def _text_blocks(message: ChatMessage) -> list[TextBlock]:
    return [block for block in message.blocks if isinstance(block, TextBlock)]


def _calls_tools(message: ChatMessage) -> bool:
    return any(isinstance(block, ToolCallBlock) for block in message.blocks)


def _fixed_tokens(block: object) -> int:
    if isinstance(block, ThinkingBlock):
        return estimate(block.content or "")
    if isinstance(block, ToolCallBlock):
        return estimate(f"{block.tool_name}{block.tool_kwargs}")
    return 0


def _media(block: object) -> Media | None:
    video = None
    match block:
        case ImageBlock():
            data, mime_type = block.image, block.image_mimetype or "image"
        case AudioBlock():
            data, mime_type = block.audio, "audio"
        case VideoBlock():
            data, mime_type = block.video, block.video_mimetype or "video"
            video = {"fps": block.fps}
        case DocumentBlock():
            data, mime_type = block.data, block.document_mimetype or "application/pdf"
        case _:
            return None
    source = data or (block.path and Path(block.path))
    return media_of(mime_type, data=source, encoded=True, uri=block.url, video=video)


def _resigned(copy: ChatMessage) -> ChatMessage:
    copy.additional_kwargs[_SIGNATURES] = [
        PLACEHOLDER_SIGNATURE if isinstance(block, ToolCallBlock) else None for block in copy.blocks
    ]
    return copy


def _signatures(message: ChatMessage) -> dict[int, object]:
    """The signatures by the position of their block, which is how the stock model pairs them."""
    return dict(enumerate(message.additional_kwargs.get(_SIGNATURES) or ()))


def _unsigned_thoughts(message: ChatMessage) -> set[int]:
    signatures = _signatures(message)
    return {
        at
        for at, block in enumerate(message.blocks)
        if isinstance(block, ThinkingBlock)
        and not (signatures.get(at) or block.additional_information.get("thought_signature"))
    }


def _without_thoughts(copy: ChatMessage) -> ChatMessage:
    thoughts = _unsigned_thoughts(copy)
    if signatures := _signatures(copy):
        kept = [each for at, each in signatures.items() if at not in thoughts]
        copy.additional_kwargs[_SIGNATURES] = kept
    copy.blocks = [block for at, block in enumerate(copy.blocks) if at not in thoughts]
    return copy


def _with_texts(copy: ChatMessage, texts: Mapping[int, str]) -> ChatMessage:
    """Puts these texts in place of its own. The old texts' signatures are dropped."""
    positions = [at for at, block in enumerate(copy.blocks) if isinstance(block, TextBlock)]
    new = {positions[nth]: TextBlock(text=text) for nth, text in texts.items()}
    if signatures := _signatures(copy):
        kept = [None if at in new else each for at, each in signatures.items()]
        copy.additional_kwargs[_SIGNATURES] = kept
    copy.blocks = [new.get(at, block) for at, block in enumerate(copy.blocks)]
    return copy


def _copy(message: ChatMessage) -> ChatMessage:
    blocks = [block.model_copy() for block in message.blocks]
    return message.model_copy(
        update={"blocks": blocks, "additional_kwargs": dict(message.additional_kwargs)}
    )
