"""The estimated tokens of media, from the length that a file's header states."""

import base64
import zlib

import pytest

from gemini_quota._shrink.media import media_of

PAGE, AUDIO_SECOND, VIDEO_SECOND = 560, 25, 95
PAGE_TREE = b"<< /Type /Pages /Count 7 >> << /Type /Pages /Parent 1 0 R /Count 2 >>"


def box(name, body):
    return (8 + len(body)).to_bytes(4) + name + body


def mp4(seconds):
    header = box(b"mvhd", bytes(12) + (600).to_bytes(4) + (600 * seconds).to_bytes(4) + bytes(80))
    return box(b"ftyp", b"isom") + box(b"mdat", bytes(10_001)) + box(b"moov", header)


def wav(seconds):
    header = b"RIFF" + bytes(4) + b"WAVEfmt " + bytes(12) + (8_000).to_bytes(4, "little")
    return header.ljust(8_000 * seconds, b"\xff")


def inline(mime_type, content):
    return media_of(mime_type, base64.urlsafe_b64encode(content).decode(), None, {})


@pytest.mark.parametrize(
    ("mime_type", "content", "tokens"),
    [
        pytest.param("audio/wav", wav(12), 12 * AUDIO_SECOND, id="wav"),
        pytest.param("video/mp4", mp4(90), 90 * VIDEO_SECOND, id="mp4"),
        pytest.param("application/pdf", PAGE_TREE + bytes(300_000), 7 * PAGE, id="pdf"),
        pytest.param(
            "application/pdf",
            bytes(300_000) + b"/ObjStm >> stream\n" + zlib.compress(PAGE_TREE),
            7 * PAGE,
            id="packed-pdf",
        ),
        pytest.param("audio/mpeg", bytes(48_000), 3 * AUDIO_SECOND, id="no-header"),
        pytest.param("text/plain", b"word" * 300, 300, id="text"),
    ],
)
def test_a_file_counts_by_its_length(mime_type, content, tokens):
    assert inline(mime_type, content).tokens == tokens


@pytest.mark.parametrize("data", ["A" * 64_001, "é" * 64_001], ids=["cut-short", "not-ascii"])
def test_data_that_is_not_base64_counts_by_its_size(data):
    assert media_of("audio/mpeg", data, None, {}).tokens == 3 * AUDIO_SECOND


def test_only_the_same_file_has_the_same_key():
    first, again, longer = (inline("audio/wav", wav(seconds)).key for seconds in (3, 3, 6))
    assert first == again != longer
