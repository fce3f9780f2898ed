"""The SDK's contents, to the guard's terms and back."""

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
)


class Prompt:
    """The system instruction, if there is one, is its first turn."""

    def __init__(self, system: Any, contents: Any) -> None:
        self._system = contents_of(system)[:1] if system else []
        self._contents: list[Content] = contents_of(contents)

    def turns(self) -> list[Turn]:
        system = [to_turn(content, "system") for content in self._system]
        return system + [to_turn(content, _role(content)) for content in self._contents]

    def for_attempt(self, attempt: Attempt) -> tuple[Content | None, list[Content]]:
        """The system instruction and the contents to send. Those that change are copies."""
        result = attempt.prompt(self._system + self._contents, with_placeholders, _with_text)
        return (result[0], result[1:]) if self._system else (None, result)


def to_turn(content: Content, role: Role) -> Turn:
    parts = content.parts or []
    others = [(part, _media(part)) for part in parts if not _is_text(part)]
    return Turn(
        role,
        tuple(part.text or "" for part in parts if _is_text(part)),
        sum(media.tokens if media else _size(part) for part, media in others),
        media=tuple(media.key for _, media in others if media),
        calls_tools=any(part.function_call for part in parts),
        signed=any(part.thought_signature for part in parts),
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
    return part.text is not None and not part.thought


def _media(part: Part) -> Media | None:
    video = dict(part.video_metadata or {})
    if blob := part.inline_data:
        return media_of(blob.mime_type, data=blob.data, video=video)
    if file := part.file_data:
        return media_of(file.mime_type, uri=file.file_uri, video=video)
    return None


def _size(part: Part) -> int:
    """Of a thought, a tool's call or result, or code. Media inside a result is not text."""
    media: Any = {"thought_signature": True, "function_response": {"parts"}}
    return estimate(str(part.model_dump(exclude_none=True, exclude=media)))


def _with_text(content: Content, nth: int, text: str) -> Content:
    parts = list(content.parts or ())
    position = [at for at, part in enumerate(parts) if _is_text(part)][nth]
    parts[position] = parts[position].model_copy(update={"text": text})
    return content.model_copy(update={"parts": parts})
