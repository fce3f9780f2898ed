"""Pickling as LlamaIndex does it: the arguments travel, and the key does not."""

from typing import Any

from llama_index.core.schema import BaseComponent


def state_of(wrapper: BaseComponent, arguments: dict[str, Any]) -> dict[str, Any]:
    """LlamaIndex's `__setstate__` passes `state["__dict__"]` to the constructor."""
    # On a copy, because it deletes what it cannot pickle from the object itself.
    copy = wrapper.model_copy()
    copy.__dict__.update({name: value for name, value in arguments.items() if name != "api_key"})
    copy.__pydantic_private__ = {}
    return BaseComponent.__getstate__(copy)
