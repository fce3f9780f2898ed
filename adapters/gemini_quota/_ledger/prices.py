"""What a request costs, by the user's own prices or the list that `genai-prices` ships with."""

import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from gemini_quota._sdk.names import is_current
from gemini_quota._values.price import Price, Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# Each tier's price as a share of the standard one, for models whose tiers the list does not price.
_TIER_FACTORS = {"flex": 0.5, "priority": 1.8, "batch": 0.5}
# Words that mark a release of a model. Any other, such as "lite" or "image", names another model.
_RELEASE_WORDS = frozenset({"latest", "preview", "exp", "customtools"})
_DAY = 86_400
# From Google's pages. Current models charge for a thousand queries, and older ones for prompts.
_QUERIES, _OLD_SEARCH, _OLD_MAPS = 14.0, 35.0, 25.0
_REGIONAL = 1.1
# The list lacks Vertex's older embedding models. Vertex charges $0.025 for a million characters,
# and Google counts about four characters to a token.
_UNLISTED = dict.fromkeys(
    ("text-embedding-004", "text-embedding-005", "text-multilingual-embedding-002"),
    Price(input=0.10, output=0),
)
_Rates = Mapping[str, Any]
"""Each price under its name in `genai-prices`, and the factors for a tier that it does not list."""


def cost(
    usage: Usage,
    *,
    model: str,
    version: str | None,
    tier: str | None,
    overrides: Mapping[str, Price],
    at: float,
    regional: bool = False,
    maps: bool = False,
) -> float | None:
    """A request's cost in dollars, or `None` for a model without a price.

    Args:
        model: The name asked for, without a tier.
        version: The reply's `modelVersion`, which says what is behind an alias.
        tier: The service tier that served the request, in lower case. `None` is standard.
        overrides: The user's prices, by `name` or `name@tier`. A tier falls back to its name.
        at: Seconds since the epoch, since prices change.
        regional: It went to an endpoint of Vertex other than the global one.
        maps: Its queries were to Maps, and not to Search.
    """
    names = [name.rpartition("/")[2] for name in (model, version) if name]
    tier, day = tier or "standard", int(at // _DAY)
    keys = (key for name in (model, *names) for key in (f"{name}@{tier}", name))
    key, own = next(((key, overrides[key]) for key in keys if key in overrides), ("", None))
    # An alias may have moved to a model that the list lacks. Its old price beats counting nothing.
    listed = next(filter(None, (_listed_rates(name, tier, day) for name in reversed(names))), None)
    if own and own.input is not None:
        dollars = _charge(usage, _on_tier(_own_rates(own), "" if "@" in key else tier))
    elif listed:
        dollars = _charge(usage, listed) * (_REGIONAL if regional and is_current(names[-1]) else 1)
    else:
        return None
    if not usage.queries:
        return dollars
    if own and own.search is not None:
        return dollars + usage.queries * own.search / 1e3
    fee = float((listed or {}).get("web_searches_kcount", 0))
    if is_current(names[-1]):
        return dollars + usage.queries * (fee or _QUERIES) / 1e3
    return dollars + (_OLD_MAPS if maps else fee or _OLD_SEARCH) / 1e3


def is_loaded() -> bool:
    return _listed_rates.cache_info().currsize > 0


def load() -> None:
    """Loads the price list, which takes about half a second the first time."""
    _listed_rates("gemini", "standard", 0)


def _charge(usage: Usage, rates: _Rates) -> float:
    """The library's own sum would raise for a reply that does not say which media were cached."""
    prompt = usage.input_tokens + usage.tool_tokens
    cached = min(usage.cached_tokens, usage.input_tokens)

    def rate(kind: str, otherwise: float = 0.0) -> float:
        price = rates.get(f"{kind}_mtok", otherwise)
        if isinstance(price, int | float | Decimal):
            return float(price)
        return float(next((t.price for t in reversed(price.tiers) if prompt > t.start), price.base))

    def split(tokens: int, text_rate: float, **media: int) -> float:
        """Charges each kind of media among `tokens` at its own rate, and the rest as text."""
        charge = 0.0
        for kind, stated in media.items():
            counted = max(0, min(stated, tokens))
            charge, tokens = charge + counted * rate(kind, text_rate), tokens - counted
        return charge + tokens * text_rate

    new_input = split(
        prompt - cached,
        rate("input"),
        input_audio=usage.input_audio_tokens - usage.cached_audio_tokens,
        input_image=usage.input_image_tokens,
        input_video=usage.input_video_tokens,
    )
    cached_rate = rate("cache_read", rate("input"))
    cached_input = split(cached, cached_rate, cache_audio_read=usage.cached_audio_tokens)
    output = split(
        usage.output_tokens,
        rate("output"),
        output_image=usage.output_image_tokens,
        output_video=usage.output_video_tokens,
    )
    factor, cache_factor = (rates.get(name, 1) for name in ("factor", "cache_factor"))
    return float((new_input + output) * factor + cached_input * cache_factor) / 1e6


def _own_rates(price: Price) -> _Rates:
    new = price.input or 0.0
    cached = new / 10 if price.cached is None else price.cached
    return {"input_mtok": new, "output_mtok": price.output or 0.0, "cache_read_mtok": cached}


def _on_tier(rates: _Rates, tier: str) -> _Rates:
    """Standard rates, with the factors for a tier. Cached tokens get no discount in a batch."""
    factor = _TIER_FACTORS.get(tier, 1)
    return {**rates, "factor": factor, "cache_factor": 1 if tier == "batch" else factor}


@functools.lru_cache(maxsize=256)
def _listed_rates(name: str, tier: str, day: int) -> _Rates | None:
    if (listed := _find(name)) is None:
        return _on_tier(_own_rates(_UNLISTED[name]), tier) if name in _UNLISTED else None
    date = datetime.fromtimestamp(day * _DAY, UTC)
    prices = listed.get_prices(date, {"service_tier": tier})
    rates = {kind: price for kind, price in vars(prices).items() if price}
    return _on_tier(rates, tier) if prices == listed.get_prices(date) else rates


def _find(name: str) -> "ModelInfo | None":
    # This import is slow. It is the bundled list, even if other code here fetches a newer one.
    from genai_prices.data import providers

    listed = next(provider for provider in providers if provider.id == "google").find_model(name)
    # The list matches by prefix, and would price a new Flash-Lite as that version's Flash.
    return listed if listed and _words(name) <= _words(listed.id) | _RELEASE_WORDS else None


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))
