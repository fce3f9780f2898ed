"""The tokens of a media part, from its type, its size and its header. Nothing is fetched."""

import math
import mimetypes
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gemini_quota._shrink.media_headers import Content, duration, pdf_pages
from gemini_quota._values.route import fingerprint

# Google's token counts for an image, a PDF page, a second of audio and a frame of video.
_IMAGE = 1_120
_PAGE = 560
_AUDIO_SECOND = 25
_FRAME = 70

# Typical sizes, for a file whose header states no length. A MIME subtype wins over its kind.
_BYTES_A_PAGE = 50_000
_BYTES_A_SECOND = {
    "aiff": 176_000,
    "flac": 90_000,
    "l16": 32_000,
    "pcm": 32_000,
    "audio": 16_000,
    "video": 250_000,
}

# Guesses for a file behind a URI. They are on the long side, because too low a guess brings a
# refusal, and too high a guess only a short wait.
_UNKNOWN_PAGES = 20
_UNKNOWN_SECONDS = {"audio": 600, "video": 300}

_LONGEST = 24 * 3600  # A header that states more seconds is damaged.
_KEY_BYTES = 4_096  # With its size, the start of a file is enough to recognise it.
_YOUTUBE = re.compile(r"https?://([\w-]+\.)?(youtube\.com|youtu\.be)/")


class Media(NamedTuple):
    tokens: int
    key: str
    """Its type and a short hash, which are the same whenever this part is sent again."""


def media_of(
    mime_type: str | None, data: str | None, uri: str | None, video: Mapping[str, Any]
) -> Media:
    """The estimated tokens of a media part, and a key by which to remember its true size.

    Args:
        mime_type: The MIME type, or only its kind, such as `image`.
        data: The part's bytes, in base64.
        video: The fields of the SDK's `VideoMetadata`.
    """
    mime_type = (mime_type or "").lower().partition(";")[0]
    if "/" not in mime_type or mime_type.endswith("octet-stream"):
        mime_type = _guessed_type(uri or "") or mime_type
    content = Content(data) if data else None
    identity = (content.size, content.read(0, _KEY_BYTES)) if content else uri
    # Another clip of the same video has another size.
    clip = [_number(video.get(name)) for name in ("start_offset", "end_offset", "fps")]
    key = f"{mime_type}:{fingerprint(ascii((identity, clip)))}"
    return Media(max(1, math.ceil(_tokens(mime_type, content, *clip))), key)


def type_of(key: str) -> str:
    return key.rpartition(":")[0]


def _tokens(mime_type: str, content: Content | None, start: float, end: float, fps: float) -> float:
    kind, _, subtype = mime_type.partition("/")
    if kind == "image":
        return _IMAGE
    if kind in _UNKNOWN_SECONDS:
        if content:
            rate = _BYTES_A_SECOND.get(subtype, _BYTES_A_SECOND[kind])
            stated = duration(content) or math.inf
            length = stated if stated < _LONGEST else content.size / rate
            end = min(end or length, length)
        seconds = max(1, end - start) if end else _UNKNOWN_SECONDS[kind]
        return seconds * (_AUDIO_SECOND + (_FRAME * (fps or 1) if kind == "video" else 0))
    if not content:
        return _PAGE * _UNKNOWN_PAGES
    if kind == "text" or subtype.endswith(("json", "xml")):
        return content.size / 4
    return _PAGE * (pdf_pages(content) or math.ceil(content.size / _BYTES_A_PAGE))


def _guessed_type(address: str) -> str | None:
    if _YOUTUBE.match(address):
        return "video"
    return mimetypes.guess_type(Path(address.partition("?")[0]).name)[0] if address else None


def _number(value: object) -> float:
    """A field of a video's metadata, such as `"90s"`, or 0."""
    with suppress(ValueError):
        if 0 < (number := float(str(value).removesuffix("s"))) < 1e9:
            return number
    return 0
