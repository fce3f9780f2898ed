"""What Google bills for a request, as each of its APIs reports it."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from gemini_quota._sdk.demands import word
from gemini_quota._values.price import Usage


class _Embedding(Struct):
    statistics: dict[str, Any] = {}


class _Prediction(Struct):
    embeddings: _Embedding


class _EmbeddingReply(Struct, rename="camel"):
    """The fields that hold usage. Decoding into this skips the vectors."""

    usage_metadata: dict[str, Any] = {}
    embeddings: list[_Embedding] = []
    predictions: list[_Prediction] = []


def generation_usage(stated: Any) -> Usage:
    """Reads the `usage_metadata` of a `GenerateContentResponse`."""
    return _usage(
        input_tokens=stated.prompt_token_count,
        output_tokens=(stated.candidates_token_count or 0) + (stated.thoughts_token_count or 0),
        cached_tokens=stated.cached_content_token_count,
        tool_tokens=stated.tool_use_prompt_token_count,
        inputs=_by_modality(stated.prompt_tokens_details, stated.tool_use_prompt_tokens_details),
        outputs=_by_modality(stated.candidates_tokens_details),
        cached=_by_modality(stated.cache_tokens_details),
    )


def interaction_usage(stated: Any) -> Usage:
    """Reads the `usage` of an `Interaction`."""
    return _usage(
        input_tokens=stated.total_input_tokens,
        output_tokens=(stated.total_output_tokens or 0) + (stated.total_thought_tokens or 0),
        cached_tokens=stated.total_cached_tokens,
        tool_tokens=stated.total_tool_use_tokens,
        inputs=_by_modality(stated.input_tokens_by_modality, stated.tool_use_tokens_by_modality),
        outputs=_by_modality(stated.output_tokens_by_modality),
        cached=_by_modality(stated.cached_tokens_by_modality),
    )


def embedding_usage(body: str) -> Usage:
    """Reads the body of an embedding reply, since SDK 2 drops the Gemini API's usage."""
    reply = msgspec.json.decode(body, type=_EmbeddingReply)
    stated, inputs = reply.usage_metadata, Counter[str]()
    # The Gemini API and Vertex spell this field differently.
    for each in stated.get("promptTokenDetails") or stated.get("promptTokensDetails") or ():
        inputs[word(each.get("modality"))] += each.get("tokenCount", 0)
    embeddings = [*reply.embeddings, *(each.embeddings for each in reply.predictions)]
    statistics = [each.statistics for each in embeddings]
    by_text = sum(each.get("token_count") or each.get("tokenCount", 0) for each in statistics)
    tokens = round(stated.get("promptTokenCount") or by_text)
    return _usage(inputs, Counter(), Counter(), input_tokens=tokens)


def _usage(
    inputs: Counter[str], outputs: Counter[str], cached: Counter[str], **totals: int | None
) -> Usage:
    return Usage(
        **{name: tokens or 0 for name, tokens in totals.items()},
        input_audio_tokens=inputs["audio"],
        input_image_tokens=inputs["image"] + inputs["document"],  # A page is billed as an image.
        input_video_tokens=inputs["video"],
        cached_audio_tokens=cached["audio"],
        output_image_tokens=outputs["image"],
        output_video_tokens=outputs["video"],
    )


def _by_modality(*details: Any) -> Counter[str]:
    tokens = Counter[str]()
    for each in (each for listed in details for each in listed or ()):
        # The Interactions API has its own name for the count.
        count = each.tokens if hasattr(each, "tokens") else each.token_count
        tokens[word(each.modality)] += count or 0
    return tokens
