"""The formats for embeddings: `batchEmbedContents`, and Vertex's `predict` and `embedContent`."""

import math

from pydantic_core import from_json

from gemini_quota._sdk.request import Json
from gemini_quota._values.prompt import Turn
from gemini_quota._wire.form import Chunk, Form
from gemini_quota._wire.generate_content import turn_of

VECTORS = {"requests": "embeddings", "instances": "predictions"}
"""For each name of a request's list of texts, that of its reply's list of vectors."""


class Embeddings(Form):
    """A reply without a sound vector for each text counts as empty."""

    decode = staticmethod(from_json)  # It reads numbers several times as fast as `json` does.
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

    def read(self, data: Json) -> Chunk:
        predicted = [each.get("embeddings") for each in data.get("predictions") or ()]
        found = [
            each or {} for each in data.get("embeddings") or predicted or [data.get("embedding")]
        ]
        counts = (each.get("statistics") or {} for each in found)
        by_text = sum(each.get("token_count") or each.get("tokenCount", 0) for each in counts)
        vectors = [each.get("values") or () for each in found]
        is_sound = (
            len(vectors) == len(self.messages)
            and len(set(map(len, vectors))) == 1
            and all(map(_is_sound, vectors))
        )
        usage = {"promptTokenCount": by_text} | (data.get("usageMetadata") or {})
        return Chunk(content=(0,) if is_sound else (), reasons={0: "STOP"}, usage=usage)


def _is_sound(vector: list[float]) -> bool:
    try:
        return 0 < math.hypot(*vector) < math.inf
    except TypeError:  # Gemini's JSON writes what is not a number as text.
        return False
