"""Google's prices of December 2026.

The simulator keeps its own copy, so that a test can catch a mistake in the guard's accounting.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gemini_quota.testing._request import Request

_LONG_CONTEXT = 200_000
_TIERS = {"batch": 0.5, "flex": 0.5, "priority": 1.8}


@dataclass(frozen=True, slots=True)
class _Price:
    """In dollars a million tokens."""

    input: float
    output: float = 0
    media: Mapping[str, float] = field(default_factory=dict)
    """The kinds of input that cost more than text."""
    image_output: float | None = None
    cached_share: float = 0.1
    long: "_Price | None" = None
    """The price of a request whose input is above 200,000 tokens."""


# A model has the first price whose key is a part of its name.
_PRICES = {
    "embedding-2": _Price(0.20, media={"image": 0.45, "document": 0.45, "audio": 6.5, "video": 12}),
    "gemini-embedding": _Price(0.15),
    # Vertex's text embeddings cost $0.025 a million characters.
    "embedding": _Price(0.10),
    "pro-image": _Price(2, 12, image_output=120),
    "2.5-flash-image": _Price(0.30, 2.50, image_output=30),
    "flash-lite-image": _Price(0.25, 1.50, image_output=30),
    "flash-image": _Price(0.50, 3, image_output=60),
    "2.5-flash-lite": _Price(0.10, 0.40, {"audio": 0.30}),
    "3.1-flash-lite": _Price(0.25, 1.50, {"audio": 0.50}),
    "flash-lite": _Price(0.30, 2.50),
    "2.5-flash": _Price(0.30, 2.50, {"audio": 1}),
    "gemini-3-flash": _Price(0.50, 3, {"audio": 1}),
    "3.5-flash": _Price(1.50, 9),
    "flash": _Price(0.75, 3.75),
    "2.5-pro": _Price(1.25, 10, long=_Price(2.50, 15)),
    "4-hydrogen": _Price(1.50, 7.50, cached_share=0.05),
    "4-neon": _Price(3, 15, cached_share=0.05),
    "gemini-4": _Price(2, 10, cached_share=0.05),
}
_PRO = _Price(2, 12, long=_Price(4, 18))


def cost(request: Request) -> float:
    price = next((price for word, price in _PRICES.items() if word in request.version), _PRO)
    read = request.input_tokens + request.tool_tokens
    if price.long and read > _LONG_CONTEXT:
        price = price.long
    cached = _input(price, request.cached_tokens, request.cached_media_tokens)
    fresh = (
        _input(price, read, request.media_tokens)
        - cached
        + (request.output_tokens - request.image_tokens) * price.output
        + request.image_tokens * (price.image_output or price.output)
    )
    factor = _TIERS.get(request.served_tier, 1)
    # In a batch job, cache hits cost what they do on the standard tier.
    cache_factor = 1 if request.served_tier == "batch" else factor
    return (fresh * factor + cached * price.cached_share * cache_factor) / 1e6


def _input(price: _Price, tokens: int, media: Mapping[str, int]) -> float:
    extra = sum(media.get(kind, 0) * (rate - price.input) for kind, rate in price.media.items())
    return tokens * price.input + extra
