"""Reduce a body in any notation to one flat, bounded, redacted text.

Errors arrive as JSON, JSON inside a string, Python reprs and protobuf text, and logs cut any of
them short, so a strict parser would refuse many. With the escapes undone they are all runs of
`name: value`, which `field` reads, however deep they were nested.
"""

import re
from collections.abc import Iterator, Mapping

from gemini_quota._classify.notations import as_fields, straighten_quotes
from gemini_quota._classify.redact import redact

# These bound the work on any input. Gemini's longest errors have a few thousand characters.
MAX_CHARS, MAX_EXCERPT, _MAX_DEPTH = 32_768, 2_000, 16

# A stream holds the model's words before its error, and they may be about anything.
_MODEL_TEXT = r"""(["'])text\1: ?(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?)"""
_ESCAPE = r"\\++(?:u([0-9a-fA-F]{4})|([nrt]))?"
_COLOUR = r"\x1b\[[0-?]*+[ -/]*+[@-~]"
_BLANK = r"(?:[^\S\n]|[\x00-\x09\x0b-\x1f\x7f-\x9f\u2500-\u257f\ud800-\udfff\u200b\ufeff])+"


def flatten(body: object) -> str:
    if isinstance(body, bytes | bytearray | memoryview):
        body = str(body, "utf-8", "replace")
    text = clip(body) if isinstance(body, str) else _spell_out(body)
    # The model's words are removed twice, since they may hold curly quotes or be inside them.
    text = straighten_quotes(re.sub(_MODEL_TEXT, "", text))
    text = re.sub(_ESCAPE, _unescape, re.sub(_MODEL_TEXT, "", text))
    text = re.sub(_BLANK, " ", without_colours(straighten_quotes(text)))
    return redact(as_fields(text))


def field(name: str, text: str, value: str = r"[\w./-]{1,200}") -> str | None:
    """The first value of a field, in snake case or camel case, quoted or not."""
    name = name.replace("_", "_?")
    match = re.search(rf"""\b(?:{name})["']?\s?[:=]\s{{0,3}}["']?({value})""", text, re.I)
    return match[1] if match else None


def excerpt(text: str, length: int = MAX_EXCERPT) -> str:
    text = text.strip()
    return text if len(text) <= length else text[: length - 1] + "…"


def without_colours(text: str) -> str:
    return re.sub(_COLOUR, "", text)


def clip(text: str, length: int = MAX_CHARS) -> str:
    """Keep both ends: a reply starts with its error, and a stream or traceback ends with it."""
    if len(text) <= length:
        return text
    return f"{text[: length // 2]}\n{text[-length // 2 :]}"


def _unescape(match: re.Match[str]) -> str:
    code_point, letter = match.groups()
    if code_point:
        return chr(int(code_point, 16))
    return {"n": "\n", "r": " ", "t": " "}.get(letter, "")


def _spell_out(body: object) -> str:
    pieces, size = [], 0
    for piece in _pieces(body, _MAX_DEPTH):
        pieces.append(piece)
        size += len(piece)
        if size > MAX_CHARS:
            break
    return clip("".join(pieces))


def _pieces(value: object, depth: int) -> Iterator[str]:
    # Unlike `repr` and `json.dumps` this is lazy, so a huge or cyclic value costs no more.
    if isinstance(value, str | bytes):
        text = value if isinstance(value, str) else value.decode(errors="replace")
        escaped = clip(text, MAX_CHARS // 2).replace("\\", "\\\\").replace('"', '\\"')
        yield f'"{escaped}"'
    elif isinstance(value, int | float) and abs(value) < 1e18:
        yield str(value)
    elif isinstance(value, Mapping) and depth:
        yield "{"
        for name, item in value.items():
            yield from _pieces(name, 0)
            yield ": "
            yield from _pieces(item, depth - 1)
            yield ", "
        yield "}"
    elif isinstance(value, list | tuple) and depth:
        yield "["
        for item in value:
            yield from _pieces(item, depth - 1)
            yield ", "
        yield "]"
    else:
        yield "null"
