"""Embeddings: hashed bags of words, so that texts which share words are near each other."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from gemini_quota._shrink.matching import WORD
from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import api_error, bad_request
from gemini_quota.testing._generate_content import details, read_turn
from gemini_quota.testing._prompt import Prompt, Turn
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._script import Reply
from gemini_quota.testing._tokens import count_tokens

_DIMENSIONS = 3_072
_LARGEST_BATCH = 100
_VERTEX_TEXTS, _VERTEX_TOKENS = 250, 20_000


def read(request: Request) -> Prompt:
    body = request.body
    if request.method == "predict":
        turns = [Turn(texts=[instance["content"]]) for instance in body["instances"]]
        configs = [member(body, "parameters", {})] * len(turns)
    else:
        items = body["requests"] if request.method == "batchEmbedContents" else [body]
        contents = (read_turn(item["content"]) for item in items)
        turns = [Turn(texts=["\n".join(each.texts)], media=each.media) for each in contents]
        configs = [{**item, **member(item, "embed_content_config", {})} for item in items]
    dimensions = [int(member(config, "output_dimensionality", _DIMENSIONS)) for config in configs]
    return Prompt(turns=turns, dimensions=dimensions)


def check(request: Request, prompt: Prompt, *, strict: bool) -> None:
    if request.vertex:
        _check_vertex(request, len(prompt.turns), strict=strict)
    elif len(prompt.turns) > _LARGEST_BATCH:
        raise bad_request(
            request,
            "* BatchEmbedContentsRequest.requests: "
            f"at most {_LARGEST_BATCH} requests can be in one batch\n",
        )
    if not all(1 <= length <= _DIMENSIONS for length in prompt.dimensions):
        raise bad_request(request, f"output_dimensionality must be from 1 to {_DIMENSIONS}.")


def _check_vertex(request: Request, texts: int, *, strict: bool) -> None:
    most = 1 if strict and request.version.startswith("gemini") else _VERTEX_TEXTS
    if texts > most:
        raise bad_request(
            request,
            f"Unable to submit request because it has a batchSize value of {texts} but the "
            f"supported range is from 1 (inclusive) to {most + 1} (exclusive). "
            "Update the value and try again.",
        )
    if strict and request.input_tokens > _VERTEX_TOKENS:
        message = (
            f"Unable to submit request because the input token count is {request.input_tokens} "
            f"but the model supports up to {_VERTEX_TOKENS}. "
            "Reduce the input token count and try again."
        )
        raise api_error(request, Kind.CONTEXT_OVERFLOW, 400, message)


def whole(request: Request, prompt: Prompt, reply: Reply) -> Json:
    right = list(map(_vector, prompt.texts, prompt.dimensions))
    vectors: Sequence[Any] = reply.vectors(right) if reply.vectors else right
    embeddings: list[Json] = [{"values": vector} for vector in vectors]
    usage = {
        "promptTokenCount": request.input_tokens,
        "promptTokensDetails": details(request.input_tokens, request.media_tokens),
        **reply.usage,
    }
    if request.method == "batchEmbedContents":
        return {"embeddings": embeddings, "usageMetadata": usage}
    if request.method == "embedContent":
        return {"embedding": next(iter(embeddings), None), "usageMetadata": usage}
    for embedding, text in zip(embeddings, prompt.texts, strict=False):
        embedding["statistics"] = {"token_count": count_tokens(text), "truncated": False}
    return {"predictions": [{"embeddings": embedding} for embedding in embeddings]}


def _vector(text: str, dimensions: int) -> list[float]:
    # A text without words still needs a direction, or cosine similarity divides by zero.
    words = WORD.findall(text.casefold()) or [""]
    counts = Counter(zlib.crc32(word.encode()) % dimensions for word in words)
    vector = [0.0] * dimensions
    for index, count in counts.items():
        # The root damps common words, and gives the vector a length of one.
        vector[index] = math.sqrt(count / len(words))
    return vector
