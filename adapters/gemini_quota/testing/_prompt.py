"""A prompt and its settings, in one form for all of the APIs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from gemini_quota.testing._media import Media
from gemini_quota.testing._request import Json
from gemini_quota.testing._tokens import count_tokens


@dataclass(slots=True)
class Turn:
    from_model: bool = False
    texts: list[str] = field(default_factory=list)
    media: list[Media] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)
    results: list[str] = field(default_factory=list)
    signatures: list[str] = field(default_factory=list)
    calls_signed: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    turns: Sequence[Turn]
    system: Sequence[str] = ()
    tools: Sequence[Json] = ()
    """Function declarations."""
    forced_tools: Sequence[str] | None = None
    """Set when the model must call a tool: the names allowed, or empty for any."""
    schema: Json | None = None
    wants_json: bool = False
    thinking_level: str | None = None
    thinking_budget: int | None = None
    wants_thoughts: bool = False
    max_output_tokens: int | None = None
    stop_sequences: Sequence[str] = ()
    searches: bool = False
    modalities: Sequence[str] = ()
    """The kinds of output that are asked for, in lower case."""
    continuation: str | None = None
    """The token of an earlier answer that this request continues."""
    maps: bool = False
    cache: str | None = None
    previous_interaction: str | None = None
    dimensions: Sequence[int] = ()
    """In a request for embeddings, each turn is one text, and these are its vectors' lengths."""

    @property
    def texts(self) -> list[str]:
        return [*self.system, *(text for turn in self.turns for text in turn.texts + turn.results)]

    @property
    def media(self) -> list[Media]:
        return [media for turn in self.turns for media in turn.media]

    @property
    def text_tokens(self) -> int:
        structured = [*self.tools, *(call for turn in self.turns for call in turn.calls)]
        texts = self.texts + [as_text(value) for value in structured]
        return sum(map(count_tokens, texts))


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
