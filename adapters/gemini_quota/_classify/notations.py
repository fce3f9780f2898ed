"""Undo what forums, spreadsheets and other languages do to a body's punctuation."""

import re

_DOUBLE_QUOTE = r"[\u201c-\u201f\u2033\uff02]|&(?:quot|#34|#x22);"
_SINGLE_QUOTE = r"[\u2018-\u201b\u2032]|&(?:apos|#0?39|#x27);"
_REWRITES = (
    (r'\{\s*+key: "([\w.-]++)"\s*+value: ("[^"]*+")\s*+\}', r'"\1": \2'),  # A map in protobuf
    (r"""(["']) ?=> ?""", r"\1: "),  # A map in Ruby
    (r"\[(\w{1,40})\] => ", r"\1: "),  # A map in PHP
    (r"<EOL>", "\n"),  # A line break in Spring
    # Node prints a long string as a sum of its lines.
    (r"""["'] \+ ?\n ?["']""", ""),
    # Markdown drops the backslash of "\n", which leaves the "n" on the model's name.
    (r"n(?=Please retry in|\* Quota exceeded)", "\n"),
)


def straighten_quotes(text: str) -> str:
    if "&" in text or not text.isascii():
        text = re.sub(_SINGLE_QUOTE, "'", re.sub(_DOUBLE_QUOTE, '"', text))
    # A log exported as CSV doubles them.
    return text.replace('""', '"') if re.search(r'""\w{1,40}"":', text) else text


def as_fields(text: str) -> str:
    """Write maps as `{name: value}`, in a text whose escapes are undone and spaces single."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    # Go prints a map as `map[name:value]`.
    before, opening, maps = text.partition("map[")
    return before + re.sub(r"(?:map)?\[", "{", opening + maps).replace("]", "}")
