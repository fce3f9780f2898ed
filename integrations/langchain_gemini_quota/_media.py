"""Reads the image, sound, video or file in a content block, in any form that LangChain takes."""

from collections.abc import Mapping
from typing import Any

from gemini_quota._integration import Media, media_of

_KINDS = ("audio", "file", "image", "image_url", "media", "text-plain", "video")
# OpenAI's forms and Gemini's own keep their fields one level down.
_HOLDERS = ("file", "file_data", "image_url", "inline_data", "input_audio")


def media_in(block: Mapping[str, Any]) -> Media | None:
    kind = block.get("type")
    holder = next((block[name] for name in _HOLDERS if block.get(name)), None)
    if (kind not in _KINDS and holder is None) or block.get("text"):
        return None
    fields = {**block, **holder} if isinstance(holder, Mapping) else {"url": holder, **block}
    uris = (fields.get(name) for name in ("url", "file_uri", "file_id", "file_data"))
    return media_of(
        fields.get("mime_type") or str(kind).removesuffix("_url").removeprefix("input_"),
        data=fields.get("base64") or fields.get("data"),
        encoded="base64" in fields,
        uri=next((uri for uri in uris if isinstance(uri, str)), None),
        video=dict(block.get("video_metadata") or {}),
    )
