"""The formats for embeddings: `batchEmbedContents`, and Vertex's `predict` and `embedContent`."""

import re
from typing import Any, TypedDict

import msgspec

from gemini_quota._classify import classify
from gemini_quota._sdk.request import Json
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.prompt import Turn
from gemini_quota._wire.form import Chunk, Form
from gemini_quota._wire.generate_content import turn_of

VECTORS = {"requests": "embeddings", "instances": "predictions"}
"""For each name of a request's list of texts, that of its reply's list of vectors."""


_NOT_ZERO = re.compile(rb"[1-9]")
_NOT_A_NUMBER = (b'"', b"n")
"""Gemini's JSON writes "NaN" and "Infinity" as text. A proxy may write `null`."""


class _Vector(TypedDict, total=False):
    values: msgspec.Raw
    statistics: Json


class _Reply(TypedDict, total=False):
    """The numbers stay unread, since reading them takes most of the time that the SDK does."""

    embeddings: list[_Vector]
    predictions: list[dict[str, _Vector]]
    embedding: _Vector
    usageMetadata: Json


class Embeddings(Form):
    """A reply without a sound vector for each text counts as empty."""

    usage_fields = (("promptTokenCount",), (), (), ())
    # The Gemini API and Vertex spell this field differently.
    details_fields = (("promptTokenDetails", "promptTokensDetails"), (), ())

    def read_settings(self) -> Json:
        return {}

    def demands(self) -> Json:
        return {"requests": len(self.messages), "generates": False, "shrinkable": False}

    def read_messages(self) -> list[Json | str]:
        return [row.get("content", "") for row in self.request.rows]

    def turn(self, message: Json | str) -> Turn:
        return Turn("user", (message,)) if isinstance(message, str) else turn_of(message, {})

    def decode(self, body: str) -> Any:
        if '"values"' not in body and classify(body).kind is not Kind.OTHER:
            return super().decode(body)  # It is a refusal.
        try:
            return msgspec.json.decode(body, type=_Reply)
        except ValueError:
            return {}

    def read(self, data: Json) -> Chunk:
        predicted = [each.get("embeddings") for each in data.get("predictions") or ()]
        found = [
            each or {} for each in data.get("embeddings") or predicted or [data.get("embedding")]
        ]
        counts = (each.get("statistics") or {} for each in found)
        by_text = sum(each.get("token_count") or each.get("tokenCount", 0) for each in counts)
        vectors = [bytes(each.get("values", b"")) for each in found]
        is_sound = (
            len(vectors) == len(self.messages)
            and len({vector.count(b",") for vector in vectors}) == 1
            and all(_NOT_ZERO.search(vector) for vector in vectors)
            and not any(word in vector for vector in vectors for word in _NOT_A_NUMBER)
        )
        usage = {"promptTokenCount": by_text} | (data.get("usageMetadata") or {})
        return Chunk(content=(0,) if is_sound else (), reasons={0: "STOP"}, usage=usage)
