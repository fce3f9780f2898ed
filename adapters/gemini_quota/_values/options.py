"""The guard's structured options."""

import math
from dataclasses import dataclass
from typing import Literal


def require_number(name: str, value: object, *, least: float, example: float) -> None:
    number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (number and least <= value < math.inf):  # type: ignore[operator]
        raise ValueError(
            f"{name} must be a finite number of at least {least}, such as {example}; got {value!r}."
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A model's known limits, to pace by from the first call instead of the first refusal."""

    rpm: int | None = None
    """Requests a minute."""
    tpm: int | None = None
    """Input tokens a minute."""
    margin: float = 1.0
    """The share of each limit to use."""

    def __post_init__(self) -> None:
        if self.rpm is None and self.tpm is None:
            raise ValueError("Limits needs rpm, tpm or both, as in Limits(rpm=15).")
        if self.rpm is not None:
            require_number("rpm", self.rpm, least=1, example=15)
        if self.tpm is not None:
            require_number("tpm", self.tpm, least=1, example=250_000)
        if not (isinstance(self.margin, int | float) and 0 < self.margin <= 1):
            raise ValueError(
                f"margin is the share of a limit to use, above 0 and at most 1, such as 0.8; "
                f"got {self.margin!r}."
            )


@dataclass(frozen=True, slots=True, kw_only=True)
class Shrink:
    """What may be made smaller under a spend limit. Each step roughly halves a request's cost."""

    history: bool = True
    """Drop old turns of a conversation, last those that match the question."""
    documents: bool | Literal["auto"] = "auto"
    """Cut large texts down to the passages that match the question.

    "auto" never cuts system text, a call with a schema, or one whose output is not text. `True`
    may cut those too, and `False` cuts no text.
    """
    thinking: bool = True
    """Lower the thinking level or budget."""
    output: bool = True
    """Lower the cap on output tokens."""
    min_input_tokens: int = 4_000
    min_output_tokens: int = 2_048
    max_steps: int = 2

    def __post_init__(self) -> None:
        if self.documents not in ("auto", True, False):
            raise ValueError(f'documents must be "auto", True or False; got {self.documents!r}.')
        require_number("min_input_tokens", self.min_input_tokens, least=0, example=4_000)
        require_number("min_output_tokens", self.min_output_tokens, least=1, example=2_048)
        require_number("max_steps", self.max_steps, least=0, example=2)
