"""The many forms of `contents`, reduced to a list of `Content` by the SDK's private rules."""

from typing import Any


def contents_of(contents: Any) -> list[Any]:
    from google.genai import _transformers

    return _transformers.t_contents(contents)


def contents_to_embed(client: Any, model: str, contents: Any) -> list[Any]:
    """One `Content` for each vector. A multimodal model makes one vector of a list of parts."""
    from google.genai import _transformers

    if split := getattr(_transformers, "t_embed_contents", None):  # Since SDK 3.
        return list(split(model, contents))
    joins = "gemini-embedding-2" in model or (
        client.vertexai and _transformers.t_is_vertex_embed_content_model(model)
    )
    if joins or not (contents and isinstance(contents, list)):
        return contents_of(contents)
    return list(map(_transformers.t_content, contents))
