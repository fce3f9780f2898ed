"""The prices that the tests run on, so that no release of `genai-prices` changes their outcome.

They replace Google's models in that library's list, for the guard and the simulator alike.
"""

from datetime import date
from decimal import Decimal

from genai_prices import types
from genai_prices.data import providers

GOOGLE = next(provider for provider in providers if provider.id == "google")
INSTALLED = GOOGLE.models


def price(input, output=None, cache_read=None, **others):
    """Dollars a million tokens. A pair has the rates up to and above 200,000 tokens of input."""
    rates = {"input": input, "output": output, "cache_read": cache_read, **others}
    return types.ModelPrice(**{f"{kind}_mtok": rate(each) for kind, each in rates.items() if each})


def rate(dollars):
    if isinstance(dollars, tuple):
        base, long = map(rate, dollars)
        return types.TieredPrices(base=base, tiers=[types.Tier(start=200_000, price=long)])
    return Decimal(str(dollars))


def model(name, prices, alias=None, **fields):
    """Like the library's own entries, it matches every name that begins with its own."""
    names = [types.ClauseStartsWith(starts_with=each) for each in (name, alias) if each]
    return types.ModelInfo(id=name, match=types.ClauseOr(or_=names), prices=prices, **fields)


FLASH = [
    types.ConditionalPrice(prices=price(0.75, 3.75, 0.075)),
    types.ConditionalPrice(
        constraint=types.StartDateConstraint(start_date=date(2027, 1, 1)),
        prices=price(1.5, 7.5, 0.15),
    ),
]
TIERS = [
    types.PriceVariant(when={"service_tier": "flex"}, prices=price(1, 5, 0.05)),
    types.PriceVariant(when={"service_tier": "priority"}, prices=price(3.6, 18, 0.18)),
]
MODELS = [
    model("gemini-2.5-flash-image", price(0.3, 2.5, output_image=30)),
    model("gemini-2.5-flash", price(0.3, 2.5, 0.03, input_audio=1, cache_audio_read=0.1)),
    model("gemini-3-pro-image-preview", price(2, 12, output_image=120), "gemini-3-pro-image"),
    model(
        "gemini-3.1-flash-image-preview", price(0.5, 3, output_image=60), "gemini-3.1-flash-image"
    ),
    model("gemini-3.1-flash-lite", price(0.25, 1.5, 0.025, input_audio=0.5, cache_audio_read=0.05)),
    model("gemini-3.1-pro-preview", price((2, 4), (12, 18), (0.2, 0.4)), "gemini-pro-latest"),
    model("gemini-3.5-flash-lite", price(0.3, 2.5, 0.03), "gemini-flash-lite-latest"),
    model("gemini-3.5-flash", price(1.5, 9, 0.15)),
    model("gemini-3.7-flash", FLASH),
    model("gemini-3.8-flash", FLASH, "gemini-flash-latest"),
    model("gemini-4-argon", price(2, 10, 0.1), price_variants=TIERS),
    model("gemini-embedding-001", price(0.15)),
    model("gemini-embedding-2", price(0.2, input_audio=6.5, input_image=0.45, input_video=12)),
]


def use():
    GOOGLE.models = MODELS
