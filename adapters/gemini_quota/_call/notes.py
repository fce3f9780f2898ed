"""What this process has noticed about a model, apart from its quota."""

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field

from gemini_quota._call.sizes import Sizes


@dataclass(slots=True)
class Notes:
    sizes: Sizes = field(default_factory=Sizes)
    rejected_settings: set[tuple[str, Hashable]] = field(default_factory=set)
    """The name and value of each setting that the model has rejected."""
    rejected_requests: dict[Hashable, float] = field(default_factory=dict)
    """Kinds of request that it does not support, and when it last said so."""
    most_texts: float = float("inf")
    """The most texts that one request for embeddings may hold."""
    most_tokens: float = float("inf")
    slow: bool = False
    """The model needs the longer timeout: it has outlasted the default one, or is Gemini 4."""


@functools.lru_cache(maxsize=4096)
def notes_on(credential: str, model: str) -> Notes:
    return Notes()
