"""What a request used, and what a model charges for it."""

from dataclasses import dataclass
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

from gemini_quota._values.options import check_numbers, number, require_number


@dataclass(frozen=True, slots=True, kw_only=True)
class Price:
    """A model's price, in dollars a million tokens. `Price(search=…)` alone keeps the list's."""

    input: float | None = None
    output: float | None = None
    """Thinking is charged as output."""
    cached: float | None = number(None, example=0.2)
    """The price of input that is read from a cache. `None` means a tenth of `input`."""
    search: float | None = number(None, example=14)
    """Dollars for a thousand queries of Search or Maps. `None` means the list price."""

    def __post_init__(self) -> None:
        if self.search is None or (self.input, self.output, self.cached) != (None, None, None):
            require_number("input", self.input, least=0, example=2)
            require_number("output", self.output, least=0, example=12)
        check_numbers(self)


class Usage(Struct, frozen=True):
    """What Google bills for one request."""

    input_tokens: int = 0
    """The whole prompt, with its cached tokens and media. Zero if the reply did not say."""
    output_tokens: int = 0
    """The whole answer, with its thinking and media."""
    cached_tokens: int = 0
    tool_tokens: int = 0
    """What built-in tools read. It is billed as input, but is not part of `input_tokens`."""

    # The parts of the totals above for which some models have a price of their own.
    input_audio_tokens: int = 0
    input_image_tokens: int = 0
    input_video_tokens: int = 0
    cached_audio_tokens: int = 0
    output_image_tokens: int = 0
    output_video_tokens: int = 0

    queries: int = 0
    """The queries that Search or Maps has made."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, astuple(self), astuple(other)))

    def __or__(self, other: "Usage") -> "Usage":
        """The larger of each count."""
        return Usage(*map(max, astuple(self), astuple(other)))
