"""A request's tokens before it is sent: our estimates, corrected by what a model has reported."""

from collections import OrderedDict
from contextlib import suppress
from typing import Any, NamedTuple

from gemini_quota._call.exchange import Exchange, Reading
from gemini_quota._shrink.tokens import estimate, size

# Below this, a request's fixed overhead swamps the ratio.
_TELLING_SIZE = 500
_SMALLEST_CACHE = 4_096
_USUAL_OUTPUT = 2_000
_MOST_ITEMS = 1_024


class Estimate(NamedTuple):
    """From the request alone."""

    text: int
    media: dict[str, int]
    """By each part's hash."""
    declarations: int = 0
    """What of `text` is tools and schemas."""

    @classmethod
    def of(cls, exchange: Exchange[Any]) -> "Estimate":
        media: dict[str, int] = {}
        for turn in exchange.turns:
            for part in turn.media:
                media[part] = media.get(part, 0) + turn.fixed_tokens // len(turn.media)
        declarations = estimate(exchange.demands.declarations)
        return cls(size(exchange.turns) + declarations - sum(media.values()), media, declarations)


class Sizes:
    def __init__(self) -> None:
        self.output = float(_USUAL_OUTPUT)
        self._text_ratio: float | None = None
        self._media_ratio = 1.0
        self._known: OrderedDict[str, int] = OrderedDict()
        """The tokens of each media part and explicit cache that has been seen."""

    def input(self, estimate: Estimate, cache: str | None) -> int:
        known = sum(self._known.get(part, 0) for part in estimate.media)
        text = round(estimate.text * (self._text_ratio or 1.0))
        return text + known + self.guessed(estimate) + self.cached(cache)

    def cached(self, cache: str | None) -> int:
        return self._known.get(cache, _SMALLEST_CACHE) if cache else 0

    def guessed(self, estimate: Estimate) -> int:
        return round(self._media_ratio * sum(self._unseen(estimate).values()))

    def learn(self, estimate: Estimate, cache: str | None, reading: Reading) -> None:
        """From the answer to a request that was sent whole."""
        if not reading.usage.input_tokens:
            return
        self.output += (reading.usage.output_tokens - self.output) / 5
        if cache and reading.usage.cached_tokens:
            self._remember(cache, reading.usage.cached_tokens)
        if guess := sum((unseen := self._unseen(estimate)).values()):
            rest = self.input(estimate, cache) - self.guessed(estimate)
            ratio = max(0, reading.usage.input_tokens - rest) / guess
            self._media_ratio += (ratio - self._media_ratio) / 3
            for part, tokens in unseen.items():
                self._remember(part, round(tokens * ratio))
        elif estimate.text >= _TELLING_SIZE and not (estimate.media or cache):
            ratio = min(max(reading.usage.input_tokens / estimate.text, 0.25), 4.0)
            self._text_ratio = 0.7 * (self._text_ratio or ratio) + 0.3 * ratio

    def _unseen(self, estimate: Estimate) -> dict[str, int]:
        return {part: tokens for part, tokens in estimate.media.items() if part not in self._known}

    def _remember(self, item: str, tokens: int) -> None:
        self._known[item] = tokens
        if len(self._known) > _MOST_ITEMS:
            with suppress(KeyError):
                self._known.popitem(last=False)
