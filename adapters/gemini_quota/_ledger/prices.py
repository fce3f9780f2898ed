"""What a request costs, by the user's own prices or the list that `genai-prices` ships with."""

import functools
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from gemini_quota._values.price import Price, Usage

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

# Each tier's price as a share of the standard one, for models whose tiers the list does not price.
_TIER_FACTORS = {"flex": 0.5, "priority": 1.8, "batch": 0.5}
# Words that mark a release of a model. Any other, such as "lite" or "image", names another model.
_RELEASE_WORDS = frozenset({"latest", "preview", "exp", "customtools"})
_DAY = 86_400
# The list lacks Vertex's older embedding models. Vertex charges $0.025 for a million characters,
# and Google counts about four characters to a token.
_UNLISTED = dict.fromkeys(
    ("text-embedding-004", "text-embedding-005", "text-multilingual-embedding-002"),
    Price(input=0.10, output=0),
)


class _Rates(NamedTuple):
    """Dollars a million tokens."""

    input: float
    output: float
    cached: float
    input_audio: float
    input_image: float
    input_video: float
    cached_audio: float
    output_image: float
    output_video: float


def cost(
    usage: Usage,
    *,
    model: str,
    version: str | None,
    tier: str | None,
    overrides: Mapping[str, Price],
    at: float,
) -> float | None:
    """A request's cost in dollars, or `None` for a model without a price.

    Args:
        model: The name asked for, without a tier.
        version: The reply's `modelVersion`, which says what is behind an alias.
        tier: The service tier that served the request, in lower case. `None` is standard.
        overrides: The user's prices, by `name` or `name@tier`. A tier falls back to its name.
        at: Seconds since the epoch, since prices change.
    """
    names = [name.rpartition("/")[2] for name in (model, version) if name]
    tier = tier or "standard"
    for name in (model, *names):
        if price := overrides.get(f"{name}@{tier}"):
            return _charge(usage, _own_rates(price))
        if price := overrides.get(name):
            return _charge(usage, _own_rates(price)) * _TIER_FACTORS.get(tier, 1)
    # An alias may have moved to a model that the list lacks. Its old price beats counting nothing.
    for name in reversed(names):
        for above, rates in _listed_rates(name, tier, int(at // _DAY)):
            if usage.input_tokens + usage.tool_tokens > above:
                return _charge(usage, rates)
    return None


def is_loaded() -> bool:
    return _listed_rates.cache_info().currsize > 0


def load() -> None:
    """Loads the price list, which takes about half a second the first time."""
    _listed_rates("gemini", "standard", 0)


def _charge(usage: Usage, rates: _Rates) -> float:
    cached = min(usage.cached_tokens, usage.input_tokens)
    new_input = _split(
        usage.input_tokens + usage.tool_tokens - cached,
        rates.input,
        (usage.input_audio_tokens - usage.cached_audio_tokens, rates.input_audio),
        (usage.input_image_tokens, rates.input_image),
        (usage.input_video_tokens, rates.input_video),
    )
    cached_input = _split(cached, rates.cached, (usage.cached_audio_tokens, rates.cached_audio))
    output = _split(
        usage.output_tokens,
        rates.output,
        (usage.output_image_tokens, rates.output_image),
        (usage.output_video_tokens, rates.output_video),
    )
    return (new_input + cached_input + output) / 1e6


def _split(tokens: int, text_rate: float, *media: tuple[int, float]) -> float:
    """Charges each kind of media among `tokens` at its own rate, and the rest as text."""
    charge = 0.0
    for stated, rate in media:
        counted = max(0, min(stated, tokens))
        charge, tokens = charge + counted * rate, tokens - counted
    return charge + tokens * text_rate


def _own_rates(price: Price) -> _Rates:
    cached = price.input / 10 if price.cached is None else price.cached
    text = {"input": price.input, "output": price.output, "cached": cached}
    return _Rates(*(text[kind.partition("_")[0]] for kind in _Rates._fields))


@functools.lru_cache(maxsize=256)
def _listed_rates(name: str, tier: str, day: int) -> tuple[tuple[int, _Rates], ...]:
    """Pairs of a prompt's size and the rates that apply above it, the largest size first.

    The library's own sum takes far longer, since it validates the prices on every call.
    """
    if (listed := _find(name)) is None:
        return ((-1, _own_rates(_UNLISTED[name])),) if name in _UNLISTED else ()
    date = datetime.fromtimestamp(day * _DAY, UTC)
    prices = listed.get_prices(date, {"service_tier": tier})
    factor = _TIER_FACTORS.get(tier, 1) if prices == listed.get_prices(date) else 1
    by_kind = _by_kind(prices)
    steps = {-1, *(step.start for price in by_kind for step in getattr(price, "tiers", ()))}
    return tuple(
        (above, _Rates(*(factor * _rate(price, above) for price in by_kind)))
        for above in sorted(steps, reverse=True)
    )


def _find(name: str) -> "ModelInfo | None":
    # This import is slow. It is the bundled list, even if other code here fetches a newer one.
    from genai_prices.data import providers

    listed = next(provider for provider in providers if provider.id == "google").find_model(name)
    # The list matches by prefix, and would price a new Flash-Lite as that version's Flash.
    return listed if listed and _words(name) <= _words(listed.id) | _RELEASE_WORDS else None


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def _by_kind(prices: "ModelPrice") -> "list[Decimal | TieredPrices | None]":
    """The listed price of each kind of token, in the order of the fields of `_Rates`."""
    return [
        prices.input_mtok,
        prices.output_mtok,
        prices.cache_read_mtok or prices.input_mtok,
        prices.input_audio_mtok or prices.input_mtok,
        prices.input_image_mtok or prices.input_mtok,
        prices.input_video_mtok or prices.input_mtok,
        prices.cache_audio_read_mtok or prices.cache_read_mtok or prices.input_mtok,
        prices.output_image_mtok or prices.output_mtok,
        prices.output_video_mtok or prices.output_mtok,
    ]


def _rate(price: "Decimal | TieredPrices | None", above: int) -> float:
    from genai_prices.types import TieredPrices

    if isinstance(price, TieredPrices):
        price = next((t.price for t in reversed(price.tiers) if t.start <= above), price.base)
    return float(price or 0)
