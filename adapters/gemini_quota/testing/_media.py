"""Counts the tokens of images, documents, recordings and videos."""

import base64
import io
import math
import re
import wave
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

IMAGE_TOKENS = 1_120
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
"""Every generated image: a PNG of one black pixel, in base64."""

_FLAT_TOKENS = 258
# Tokens for an image, a page or a second. A second of video is one frame and its sound.
_TOKENS = {"image": IMAGE_TOKENS, "document": 560, "audio": 25, "video": 70 + 25}
_BYTES_A_SECOND = {"audio": 16_000, "video": 250_000}
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")


@dataclass(frozen=True, slots=True)
class Media:
    mime_type: str
    uri: str = ""
    data: str = ""
    """Inline content, in base64."""

    @property
    def kind(self) -> str:
        # A link to YouTube needs no type.
        kind = self.mime_type.partition("/")[0] or "video"
        return kind if kind in _TOKENS else "document"

    def tokens(self, files: Mapping[str, float], *, strict: bool) -> int:
        if not (strict or self.uri in files):
            return _FLAT_TOKENS
        return _TOKENS[self.kind] * max(1, math.ceil(files.get(self.uri) or self._length()))

    def _length(self) -> float:
        """The number of pages or seconds."""
        if self.kind == "image":
            return 1
        content = base64.urlsafe_b64decode(self.data + "==")
        if self.kind == "document":
            return len(_PDF_PAGE.findall(content))
        with suppress(wave.Error, EOFError), wave.open(io.BytesIO(content)) as sound:
            return float(sound.getnframes() / sound.getframerate())
        return len(content) / _BYTES_A_SECOND[self.kind]


def tokens_by_kind(
    parts: Iterable[Media], files: Mapping[str, float], *, strict: bool
) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for part in parts:
        tokens[part.kind] += part.tokens(files, strict=strict)
    return tokens


def with_text(total: int, media: Mapping[str, int]) -> dict[str, int]:
    """A total's tokens by modality, as usage lists them. Whatever is not media is text."""
    counts = {"text": total - sum(media.values()), **media}
    return {kind: tokens for kind, tokens in counts.items() if tokens}
