"""Estimates of a request's tokens, corrected by what the model has reported for earlier ones."""

import math
from collections import Counter, OrderedDict
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import astuple

from gemini_quota._call.spec import CallSpec
from gemini_quota._sdk.names import context_window
from gemini_quota._shrink.media import type_of
from gemini_quota._shrink.tokens import size
from gemini_quota._values.price import Usage
from gemini_quota._values.route import Route

_FIRST_OUTPUT = 2_000
"""The guess at an answer's tokens, thinking included, until the model has given one."""
_LARGEST_OUTPUT = 65_536
"""Google's limit on one response, where the request sets no cap of its own."""
_SMALLEST_CACHE = 4_096
"""Google's least size for an explicit cache, which is the guess for one not yet seen."""
_TOKENS_A_SECOND = 220
"""The fastest that Gemini is reported to write."""
_TEXT_ERROR = 2
"""How far text can exceed its estimate: code and figures have two characters a token, not four."""
_MEDIA_ERROR = 12
"""How far unseen media can exceed its guess: a linked video may last an hour, not five minutes."""
_GROWTH = 4
"""How much longer answers are taken to be after each round of requests that were all given up."""
_NEWEST_WEIGHT = 0.3
"""The weight of the newest answer in each moving average."""
_TELLING_SIZE = 500
"""In a shorter prompt, the request's fixed overhead hides the ratio of tokens to our estimate."""
_MOST_REMEMBERED = 1_024
"""How many sizes of media parts and caches are kept, which bounds the memory used."""


class PromptSize(NamedTuple):
    """A request's input tokens, judged from the request alone."""

    text: int
    media: dict[str, int]
    """The tokens of each media part, by its hash."""
    priced_apart: Usage = Usage()
    """The parts of `media` that are audio, images and video, which may cost more than text."""

    @classmethod
    def of(cls, spec: CallSpec) -> "PromptSize":
        media, kinds = Counter[str](), Counter[str]()
        for turn in spec.turns:
            for part in turn.media:
                media[part] += (tokens := turn.fixed_tokens // len(turn.media))
                kinds[type_of(part).partition("/")[0]] += tokens
        priced_apart = Usage(
            input_audio_tokens=kinds["audio"],
            input_image_tokens=kinds["image"] + kinds["application"],  # A PDF's pages.
            input_video_tokens=kinds["video"],
        )
        return cls(size(spec.turns) + spec.declarations - media.total(), media, priced_apart)

    def apportioned(self, usage: Usage) -> Usage:
        """Where a reply states only its input, the part that text cannot explain is the media's."""
        guessed = astuple(self.priced_apart)
        if not any(guessed) or usage != Usage(usage.input_tokens):
            return usage
        share = max(0, usage.input_tokens - self.text) / sum(guessed)
        return usage + Usage(*(round(tokens * share) for tokens in guessed))


class Sizes:
    """What one model's answers have taught this process about the size of its requests."""

    def __init__(self) -> None:
        self._output: float | None = None
        self._unseen_output = 0.0
        """A floor for the output, raised by requests that were given up since the last answer."""
        self._tool_tokens: dict[frozenset[str], float] = {}
        self._text_ratio: float | None = None
        self._media_ratio = 1.0
        self._known: OrderedDict[str, int] = OrderedDict()
        """The tokens of each media part and explicit cache that an answer has reported."""
        self.refused_batch = math.inf, -math.inf
        """The tokens of the latest batch of texts that no wait made room for, and when that was."""

    @property
    def output(self) -> float:
        """The expected tokens of one answer."""
        return max(_FIRST_OUTPUT if self._output is None else self._output, self._unseen_output)

    def input(self, estimate: PromptSize, cache: str | None) -> int:
        known = sum(self._known.get(part, 0) for part in estimate.media)
        text = round(estimate.text * (self._text_ratio or 1.0))
        return text + known + self.guessed(estimate) + self.cached(cache)

    def cached(self, cache: str | None) -> int:
        return self._known.get(cache, _SMALLEST_CACHE) if cache else 0

    def guessed(self, estimate: PromptSize) -> int:
        """The part of `input` that is for media whose size no answer has reported."""
        return round(self._media_ratio * sum(self._unseen(estimate).values()))

    def expected(self, estimate: PromptSize, route: Route, spec: CallSpec) -> Usage:
        """What the request will probably be billed for."""
        return estimate.priced_apart | Usage(
            self.input(estimate, route.cache),
            min(round(self.output * spec.candidates), most_output(route, spec)),
            self.cached(route.cache),
            round(self._tool_tokens.get(route.tools, 0)),
        )

    def largest(self, estimate: PromptSize, route: Route, spec: CallSpec) -> Usage:
        """The most that the request could be billed for."""
        expected, window = self.expected(estimate, route, spec), context_window(route.name)
        unknown_cache = window if route.cache and route.cache not in self._known else 0
        error = (_TEXT_ERROR - 1) * estimate.text + (_MEDIA_ERROR - 1) * self.guessed(estimate)
        prompt = max(min(expected.input_tokens + error, window), expected.input_tokens)
        output = most_output(route, spec)
        media = Usage(*(_MEDIA_ERROR * tokens for tokens in astuple(estimate.priced_apart)))
        return media | Usage(
            max(prompt, unknown_cache),
            output,
            max(expected.cached_tokens, unknown_cache - prompt),
            max(expected.tool_tokens, window - prompt if route.tools else 0),
            output_image_tokens=output,  # Any model but an image model prices these as text.
        )

    def unseen_output(self, expected: float, seconds: float) -> float:
        """The output to book for a request that was given up after `seconds` with no answer.

        Google may finish and bill the whole answer. While other answers arrive, this one was an
        ordinary request or a little longer. While none does, nothing bounds its length, so each
        round of such requests counts for more than the last. `expected` is as when it was sent.
        """
        written = written_in(seconds)
        if self._output is None and written > _FIRST_OUTPUT:
            return _GROWTH * written  # It outlasted the first guess, and no answer gives a better.
        return max(written, min(expected, self.output))

    def learn_unseen(self, output: float) -> None:
        """Expect more than the `output` that was booked for a request that was given up."""
        self._unseen_output = max(self._unseen_output, min(_GROWTH * output, _LARGEST_OUTPUT))

    def learn_output(self, route: Route, spec: CallSpec, usage: Usage) -> None:
        output = usage.output_tokens / spec.candidates
        self._output = _averaged(_FIRST_OUTPUT if self._output is None else self._output, output)
        self._unseen_output = 0.0
        read = self._tool_tokens.get(route.tools)
        self._tool_tokens[route.tools] = _averaged(read, usage.tool_tokens)

    def learn_input(self, estimate: PromptSize, cache: str | None, usage: Usage) -> None:
        if cache and usage.cached_tokens:
            self._remember(cache, usage.cached_tokens)
        if guess := sum((unseen := self._unseen(estimate)).values()):
            rest = self.input(estimate, cache) - self.guessed(estimate)
            ratio = max(0, usage.input_tokens - rest) / guess
            self._media_ratio = _averaged(self._media_ratio, ratio)
            for part, tokens in unseen.items():
                self._remember(part, round(tokens * ratio))
        elif estimate.text >= _TELLING_SIZE and not (estimate.media or cache):
            # A token has one character at least, and the estimate assumes four.
            ratio = min(max(usage.input_tokens / estimate.text, 1 / 4), 4.0)
            self._text_ratio = _averaged(self._text_ratio, ratio)

    def _unseen(self, estimate: PromptSize) -> dict[str, int]:
        return {part: tokens for part, tokens in estimate.media.items() if part not in self._known}

    def _remember(self, item: str, tokens: int) -> None:
        self._known[item] = tokens
        if len(self._known) > _MOST_REMEMBERED:
            with suppress(KeyError):  # Another thread may be making room too.
                self._known.popitem(last=False)


def written_in(seconds: float) -> float:
    """The most tokens that a model could have written in this time."""
    return _TOKENS_A_SECOND * seconds


def is_possible(usage: Usage, route: Route, spec: CallSpec) -> bool:
    """Whether no count that a reply reported is negative, or beyond the model's window."""
    most = context_window(route.model) * max(spec.requests, spec.candidates)
    counts: tuple[int, ...] = astuple(usage)
    return min(counts) >= 0 and max(counts) <= most


def most_output(route: Route, spec: CallSpec) -> int:
    each = route.max_output or _LARGEST_OUTPUT
    return each * spec.candidates if spec.generates else 0


def _averaged(old: float | None, new: float) -> float:
    return new if old is None else old + _NEWEST_WEIGHT * (new - old)
