"""What Google bills for a request, on the day that the simulator's clock shows.

The prices and the sum are those of `genai-prices`. The guard reads the same list but does its own
arithmetic, so a test can catch a mistake in the guard's accounting.
"""

import functools
import re
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal

from genai_prices import Usage
from genai_prices.data import providers
from genai_prices.types import ModelPrice

from gemini_quota.testing._request import Request

_TIERS = {"batch": 0.5, "flex": 0.5, "priority": 1.8}
_OTHER_EMBEDDING = ModelPrice(input_mtok=Decimal("0.10"))
"""The list lacks Vertex's text embeddings, which cost $0.025 a million characters."""


def cost(request: Request) -> float:
    """The 5,000 free queries of each month are taken to be used up."""
    is_old = request.version.startswith(("gemini-1", "gemini-2"))
    is_regional = re.search("/locations/(?!global/)", request.path)
    premium = 1.1 if is_regional and not (is_old or "embedding" in request.version) else 1
    fees = bool(request.queries) * (25 if request.maps else 35) if is_old else 14 * request.queries
    return fees / 1_000 + premium * _dollars(
        request.version,
        request.served_tier,
        datetime.fromtimestamp(request.time, UTC).date(),
        input_tokens=request.input_tokens + request.tool_tokens,
        cache_read_tokens=request.cached_tokens,
        output_tokens=request.output_tokens,
        output_image_tokens=request.image_tokens,
        **_by_kind("input_{}_tokens", request.media_tokens),
        **_by_kind("cache_{}_read_tokens", request.cached_media_tokens),
    )


@functools.lru_cache(maxsize=1024)  # The library validates its prices for every sum.
def _dollars(name: str, tier: str, day: date, **tokens: int) -> float:
    prices, usage, factor = _prices(name, day), Usage(**tokens), _TIERS.get(tier, 1)
    dollars = factor * float(prices.calc_price(usage)["total_price"])
    if tier == "batch" and usage.cache_read_tokens:
        # In a batch job, cache hits cost what they do on the standard tier.
        hits = {key: rate if "cache" in key else Decimal(0) for key, rate in vars(prices).items()}
        dollars += (1 - factor) * float(ModelPrice(**hits).calc_price(usage)["total_price"])
    return dollars


def _prices(name: str, day: date) -> ModelPrice:
    google = next(provider for provider in providers if provider.id == "google")
    if model := google.find_model(name):
        return model.get_prices(datetime.combine(day, time(), UTC))
    return _OTHER_EMBEDDING if "embedding" in name else _prices("gemini-pro-latest", day)


def _by_kind(key: str, media: Counter[str]) -> dict[str, int]:
    """A document's pages are billed as images."""
    return {
        key.format("audio"): media["audio"],
        key.format("image"): media["image"] + media["document"],
        key.format("video"): media["video"],
    }
