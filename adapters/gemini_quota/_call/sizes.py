"""Estimates of a request's tokens, and the notes on a model's earlier replies that correct them."""

import functools
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Hashable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import astuple

from gemini_quota._call.spec import CallSpec
from gemini_quota._sdk.names import context_window
from gemini_quota._shrink.media import type_of
from gemini_quota._shrink.tokens import size
from gemini_quota._values.price import Usage
from gemini_quota._values.route import SEARCHING, Route

_FIRST_OUTPUT = 2_000
"""The guess at an answer's tokens, thinking included, until the model has given one."""
_LARGEST_OUTPUT = 65_536
"""Google's limit on one response, where the request sets no cap of its own."""
_SMALLEST_CACHE = 4_096
"""Google's least size for an explicit cache, which is the guess for one not yet seen."""
_FIRST_QUERIES = 3
"""The guess at the queries of a grounded answer, until the model has given one."""
_CAP_FACTOR = 4
"""A budget's cap is at least this many usual answers. Few answers are longer."""
_RECENT = 20
"""A budget's cap is also at least twice the longest of this many answers, if lengths vary much."""
_TEXT_ERROR = 2
"""How far text can exceed its estimate: code and figures have two characters a token, not four."""
_MEDIA_ERROR = 12
"""How far unseen media can exceed its guess: a linked video may last an hour, not five minutes."""
_MOST_STEPS = 100
"""An agent or a built-in tool reads its window again at each step. Agents use about five."""
_NEWEST_WEIGHT = 0.3
"""The weight of the newest answer in each moving average."""
_TELLING_SIZE = 500
"""In a shorter prompt, the request's fixed overhead hides the ratio of tokens to our estimate."""
_MOST_REMEMBERED = 1_024
"""How many sizes of media parts and caches are kept, which bounds the memory used."""
_READ_LITTLE = SEARCHING | {"code_execution", "computer_use"}
"""Any other built-in tool, such as URL context, may fill the model's window with what it reads."""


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


class Notes:
    """What one model's replies have taught this process, apart from its quota."""

    def __init__(self) -> None:
        self.output: float = _FIRST_OUTPUT
        """The tokens of the usual answer."""
        self._recent = deque[float](maxlen=_RECENT)
        self._tool_tokens: dict[frozenset[str], float] = {}
        self._queries: dict[frozenset[str], float] = {}
        self._text_ratio: float | None = None
        self._media_ratio = 1.0
        self._known: OrderedDict[str, int] = OrderedDict()
        """The tokens of each media part and explicit cache that an answer has reported."""
        self.slow = False
        """The model needs the longer timeout: it has outlasted the default one, or is Gemini 4."""
        self.rejected_settings: set[tuple[str, Hashable]] = set()
        """The name and value of each setting that the model has rejected."""
        self.rejected_requests: dict[Hashable, float] = {}
        """Kinds of request that it does not support, and when it last said so."""
        self.most_texts = self.most_tokens = math.inf
        """The most that one request for embeddings may hold."""
        self.refused_batch = math.inf, -math.inf
        """The tokens of the latest batch of texts that no wait made room for, and when that was."""

    def lowest_cap(self, spec: CallSpec) -> int:
        """The fewest tokens to which a budget may cap an answer. A stream that is cut is lost."""
        recent = list(self._recent)
        # Short answers arrive first, so a few of them do not yet replace the first guess.
        longest = max([*recent, _FIRST_OUTPUT * (len(recent) < _RECENT)])
        tokens = max(_CAP_FACTOR * sum(recent) / (len(recent) or 1), 2 * longest, 1)
        return math.ceil(tokens * (1.5 if spec.streams else 1))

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
        searches = not route.tools.isdisjoint(SEARCHING)
        return estimate.priced_apart | Usage(
            self.input(estimate, route.cache),
            min(round(self.output * spec.candidates), most_output(route, spec)),
            self.cached(route.cache),
            round(self._tool_tokens.get(route.tools, 0)),
            queries=round(self._queries.get(route.tools, _FIRST_QUERIES * searches)),
        )

    def largest(self, estimate: PromptSize, route: Route, spec: CallSpec, cap: int | None) -> Usage:
        """The most that the request could be billed for. No setting bounds its queries."""
        expected, window = self.expected(estimate, route, spec), context_window(route.name)
        unknown_cache = window if route.cache and route.cache not in self._known else 0
        error = (_TEXT_ERROR - 1) * estimate.text + (_MEDIA_ERROR - 1) * self.guessed(estimate)
        prompt = max(min(expected.input_tokens + error, window), expected.input_tokens)
        output = most_output(route, spec)
        output = output if cap is None else min(output, cap * spec.candidates)
        media = Usage(*(_MEDIA_ERROR * tokens for tokens in astuple(estimate.priced_apart)))
        return media | Usage(
            max(prompt, unknown_cache),
            output,
            max(expected.cached_tokens, unknown_cache - prompt),
            max(expected.tool_tokens, window - prompt if route.tools - _READ_LITTLE else 0),
            output_image_tokens=output,  # Any model but an image model prices these as text.
            queries=expected.queries,
        )

    def learn(self, estimate: PromptSize, route: Route, spec: CallSpec, usage: Usage) -> None:
        self._learn_input(estimate, route.cache, usage)
        self._recent.append(output := usage.output_tokens / spec.candidates)
        self.output = _averaged(self.output, output)
        for usual, count in (self._tool_tokens, usage.tool_tokens), (self._queries, usage.queries):
            usual[route.tools] = _averaged(usual.get(route.tools), count)

    def _learn_input(self, estimate: PromptSize, cache: str | None, usage: Usage) -> None:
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


@functools.lru_cache(maxsize=4096)
def notes_on(credential: str, model: str) -> Notes:
    return Notes()


def is_possible(usage: Usage, route: Route, spec: CallSpec) -> bool:
    """Whether no count that a reply reported is negative, or more than the model can read."""
    steps = _MOST_STEPS if route.tools or not spec.repeatable else 1
    most = context_window(route.model) * max(spec.requests, spec.candidates) * steps
    counts: tuple[int, ...] = astuple(usage)
    return min(counts) >= 0 and max(counts) <= most


def most_output(route: Route, spec: CallSpec) -> int:
    each = route.max_output or _LARGEST_OUTPUT
    return each * spec.candidates if spec.generates else 0


def _averaged(old: float | None, new: float) -> float:
    return new if old is None else old + _NEWEST_WEIGHT * (new - old)
