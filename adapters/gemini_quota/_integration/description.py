"""Filling in what an exchange says about its request."""

from typing import Any

from gemini_quota._call.exchange import Exchange
from gemini_quota._sdk.demands import (
    Config,
    declarations,
    is_structured,
    output_modalities,
    shows_thoughts,
)
from gemini_quota._shrink.tokens import estimate


def describe(exchange: Exchange[Any], config: Config) -> None:
    """From the settings of the request to the first model."""
    exchange.config = config
    exchange.structured = is_structured(config)
    exchange.modalities = output_modalities(config)
    exchange.text_output = not exchange.modalities
    exchange.shows_thoughts = shows_thoughts(config)
    exchange.overhead_tokens = estimate(declarations(config))
