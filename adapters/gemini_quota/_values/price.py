"""What a request used, and what a model charges for it."""

from dataclasses import dataclass

from msgspec import Struct

from gemini_quota._values.options import require_number


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """A model's price, in dollars a million tokens."""

    input: float
    output: float
    """Thinking is charged as output."""
    cached: float | None = None
    """For input that is read from a cache. `None` is a tenth of `input`."""

    def __post_init__(self) -> None:
        require_number("input", self.input, least=0, example=2)
        require_number("output", self.output, least=0, example=12)
        if self.cached is not None:
            require_number("cached", self.cached, least=0, example=0.2)


class Usage(Struct, frozen=True):
    """One request's tokens."""

    input_tokens: int
    """Cached tokens and media included."""
    output_tokens: int
    """Thinking and media included."""
    cached_tokens: int = 0
    input_audio_tokens: int = 0
    """Some models charge more for these than for text."""
    output_image_tokens: int = 0
    """Image models charge ten times as much for these, or more."""
