"""Translates the SDK's contents to the guard's turns, and applies a cut to them."""

import json
from collections.abc import Mapping
from typing import Any

from google.genai.types import Content, Part

from gemini_quota._integration import (
    PLACEHOLDER_SIGNATURE,
    Attempt,
    Media,
    Role,
    Turn,
    contents_of,
    estimate,
    media_of,
    rewritten,
)


class Prompt:
    """A request's contents, with its system instruction as the first turn if it has one."""

    def __init__(self, system: Any, contents: Any) -> None:
        self._system = contents_of(system)[:1] if system else []
        self._contents: list[Content] = contents_of(contents)

    def turns(self) -> list[Turn]:
        system = [to_turn(content, "system") for content in self._system]
        return system + [to_turn(content, _role(content)) for content in self._contents]

    def for_attempt(self, attempt: Attempt) -> tuple[Content | None, list[Content]]:
        """The system instruction and the contents to send. Those that change are copies."""
        result = rewritten(
            self._system + self._contents,
            attempt.cut,
            attempt.resign,
            with_texts=_with_texts,
            without_thoughts=_without_thoughts,
            resigned=with_placeholders,
            from_user=lambda text: Content(role="user", parts=[Part(text=text)]),
        )
        return (result[0], result[1:]) if self._system else (None, result)


def to_turn(content: Content, role: Role) -> Turn:
    parts = content.parts or []
    texts = tuple(_text(part) for part in parts if _is_text(part))
    others = [(part, _media(part)) for part in parts if not _is_text(part)]
    calls_tools = any(part.function_call for part in parts)
    has_more = any(texts) or calls_tools  # Gemini rejects a content with nothing in it.
    return Turn(
        role,
        texts,
        sum(media.tokens if media else _size(part) for part, media in others),
        media=tuple(media.key for _, media in others if media),
        calls_tools=calls_tools,
        signed=any(part.thought_signature for part in parts),
        thought_tokens=sum(map(_size, filter(_is_unsigned_thought, parts))) if has_more else 0,
    )


def with_placeholders(content: Content) -> Content:
    """A copy with the placeholder for each signature, and on each tool call."""
    parts = [
        part.model_copy(update={"thought_signature": PLACEHOLDER_SIGNATURE})
        if part.thought_signature or part.function_call
        else part
        for part in content.parts or ()
    ]
    return content.model_copy(update={"parts": parts})


def _role(content: Content) -> Role:
    if content.role == "model":
        return "model"
    return "tool" if any(part.function_response for part in content.parts or ()) else "user"


def _is_text(part: Part) -> bool:
    """A tool's result counts as text, as it does in the frameworks."""
    return bool(part.function_response) or (part.text is not None and not part.thought)


def _is_unsigned_thought(part: Part) -> bool:
    return bool(part.thought and part.text and not part.thought_signature)


def _text(part: Part) -> str:
    if not part.function_response:
        return part.text or ""
    response = part.function_response.response or {}
    if key := _only_text(response):
        return str(response[key])
    return json.dumps(response, ensure_ascii=False, skipkeys=True, default=repr)


def _only_text(response: Mapping[str, Any]) -> str | None:
    """The key of a result that is one string, such as `{"result": "..."}`."""
    return next((k for k, v in response.items() if isinstance(v, str) and len(response) == 1), None)


def _media(part: Part) -> Media | None:
    video = dict(part.video_metadata or {})
    if blob := part.inline_data:
        return media_of(blob.mime_type, data=blob.data, video=video)
    if file := part.file_data:
        return media_of(file.mime_type, uri=file.file_uri, video=video)
    return None


def _size(part: Part) -> int:
    """The estimated tokens of a thought, a tool call or code."""
    return estimate(str(part.model_dump(exclude_none=True, exclude={"thought_signature"})))


def _without_thoughts(content: Content) -> Content:
    parts = [part for part in content.parts or () if not _is_unsigned_thought(part)]
    return content.model_copy(update={"parts": parts})


def _with_texts(content: Content, texts: Mapping[int, str]) -> Content:
    parts = list(content.parts or ())
    positions = [at for at, part in enumerate(parts) if _is_text(part)]
    for nth, text in texts.items():
        parts[positions[nth]] = _with_text(parts[positions[nth]], text)
    return content.model_copy(update={"parts": parts})


def _with_text(part: Part, text: str) -> Part:
    """A part with this text instead, and without the signature of the old text."""
    if not (result := part.function_response):
        return Part(text=text)
    response = {_only_text(result.response or {}) or "output": text}
    return Part(function_response=result.model_copy(update={"response": response}))
