"""The simulator's prices, of December 2026. They are not the guard's, so it can be wrong here."""

from gemini_quota.testing._request import Request

# Dollars a million tokens in and out, by the first of these that is in the model's name.
_PRICES = {
    "embedding-2": (0.20, 0.0),
    "embedding": (0.15, 0.0),
    "flash-lite": (0.30, 2.50),
    "flash": (0.75, 3.75),
}
_PRO, _LONG_PRO = (2.0, 12.0), (4.0, 18.0)
_LONG_CONTEXT = 200_000
_CACHE_DISCOUNT = 0.9
_TIERS = {"flex": 0.5, "priority": 1.8}


def cost(request: Request) -> float:
    pro = _LONG_PRO if request.input_tokens > _LONG_CONTEXT else _PRO
    reading, writing = next((p for word, p in _PRICES.items() if word in request.version), pro)
    read = request.input_tokens - _CACHE_DISCOUNT * request.cached_tokens
    standard = (read * reading + request.output_tokens * writing) / 1e6
    return standard * _TIERS.get(request.served_tier, 1)
