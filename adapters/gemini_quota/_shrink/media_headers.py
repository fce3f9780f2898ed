"""The length that a WAV, MP4 or PDF file states, or `None`. Each reads a bounded part of it."""

import base64
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

# These two bound the work that a huge or damaged file can cause.
_MOST_PARTS = 64
_PDF_WINDOW = 128 * 1024
_PAGE_TREE = re.compile(rb"/Type\s*/Pages\b")
_PACKED_OBJECTS = re.compile(rb"/ObjStm\b.{0,200}?stream\r?\n", re.DOTALL)


class Content:
    """A file in base64. Only the bytes that are read are decoded."""

    def __init__(self, data: str) -> None:
        self._data, self.size = data, len(data) * 3 // 4

    def read(self, start: int, count: int) -> bytes:
        groups = self._data[start // 3 * 4 : math.ceil((start + count) / 3) * 4]
        try:
            return base64.urlsafe_b64decode(groups)[start % 3 :][:count]
        except ValueError:  # Line breaks shift the groups. The size is still a guide.
            return groups.encode(errors="replace")


def duration(content: Content) -> float | None:
    """The seconds that a WAV or MP4 file lasts."""
    head = content.read(0, 128)
    if head[8:12] == b"WAVE" and (chunk := head.find(b"fmt ")) > 0:
        bytes_a_second = int.from_bytes(head[chunk + 16 : chunk + 20], "little")
        return content.size / bytes_a_second if bytes_a_second else None
    if head[4:8] == b"ftyp" and (movie := _box(content, b"moov", 0)):
        return _movie_duration(content, _box(content, b"mvhd", movie))
    return None


def _box(content: Content, name: bytes, position: int) -> int | None:
    """Where the body of an MP4 box starts, among the boxes from `position` on."""
    for _ in range(_MOST_PARTS):
        header = content.read(position, 16)
        if header[4:8] == name:
            return position + 8
        size = int.from_bytes(header[:4])
        position += int.from_bytes(header[8:]) if size == 1 else size
        if not size or position >= content.size:
            break
    return None


def _movie_duration(content: Content, header: int | None) -> float | None:
    fields = content.read(header, 32) if header else b""
    wide = fields[:1] == b"\x01"
    scale, ticks = (fields[20:24], fields[24:32]) if wide else (fields[12:16], fields[16:20])
    if not any(scale) or not ticks.strip(b"\xff"):  # All ones stands for an unknown length.
        return None
    return int.from_bytes(ticks) / int.from_bytes(scale)


def pdf_pages(content: Content) -> int | None:
    """The pages of a PDF, as the root of its page tree states.

    That root is near one end. An edit appends a newer one, so the file's end is read first.
    """
    starts = dict.fromkeys([max(0, content.size - _PDF_WINDOW), 0])
    for start in starts:
        for objects in _pdf_objects(content.read(start, _PDF_WINDOW)):
            for node in reversed(list(islice(_PAGE_TREE.finditer(objects), 16 * _MOST_PARTS))):
                opening = max(0, objects.rfind(b"<<", 0, node.start()))
                entries = objects[opening : objects.find(b">>", node.end())]
                count = re.search(rb"/Count\s+(\d{1,5})\b", entries)
                if count and b"/Parent" not in entries:
                    return int(count[1])
    return None


def _pdf_objects(window: bytes) -> Iterator[bytes]:
    yield window
    for stream in islice(_PACKED_OBJECTS.finditer(window), _MOST_PARTS):
        with suppress(zlib.error):
            yield zlib.decompressobj().decompress(window[stream.end() :], _PDF_WINDOW)
