"""`Limits`, `Budget` and `Shrink`: the options of a guard that have several fields."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal


def require_number(name: str, value: object, *, least: float, example: float) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf):  # type: ignore[operator]
        raise ValueError(
            f"{name} must be a finite number of at least {least}, such as {example}; got {value!r}."
        )


def number(default: float | None, *, least: float = 0, example: float | None = None) -> Any:
    """A field of a dataclass for `check_numbers`. It may be `None` if that is its default."""
    return field(default=default, metadata={"least": least, "example": example or default})


def check_numbers(options: Any) -> None:
    for each in fields(options):
        if each.metadata and (value := getattr(options, each.name)) is not each.default:
            require_number(each.name, value, **each.metadata)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """A model's rate limits, as you know them.

    The guard paces calls by them from the start. Without them it learns a limit from a refusal.
    """

    rpm: int | None = number(None, least=1, example=15)
    """Requests a minute."""
    tpm: int | None = number(None, least=1, example=250_000)
    """Input tokens a minute."""
    margin: float = 1.0
    """The share of each limit that the guard may use. 0.8 leaves a fifth for other clients."""
    rpd: int | None = number(None, least=1, example=1_000)
    """Requests a day, until midnight Pacific. The requests of all who share the store count."""

    def __post_init__(self) -> None:
        if self.rpm is None and self.tpm is None and self.rpd is None:
            raise ValueError("Limits needs rpm, tpm or both, or rpd, as in Limits(rpm=15).")
        check_numbers(self)
        _require_margin(self.margin)


@dataclass(frozen=True, slots=True, kw_only=True)
class Budget:
    """The most that calls may cost, in dollars, estimated from their tokens and list prices.

    It covers all that its guard sends, and other guards' spending of the same money counts too.
    A figure of 0 stops every call.
    """

    ten_minutes: float | None = number(None, example=50)
    """Dollars in any ten minutes in each project, like Google's spend limit. Calls wait to fit."""
    day: float | None = number(None, example=50)
    """Dollars a day, until midnight Pacific. Once they are spent, calls stop."""
    month: float | None = number(None, example=50)
    """Dollars a calendar month, in Pacific time. Once they are spent, calls stop."""
    margin: float = 1.0
    """The share of each figure that the guard may spend."""

    def __post_init__(self) -> None:
        if self.ten_minutes is None and self.day is None and self.month is None:
            raise ValueError("Budget needs ten_minutes, day or month, as in Budget(day=50).")
        check_numbers(self)
        _require_margin(self.margin)


def _require_margin(margin: object) -> None:
    if not (isinstance(margin, int | float) and 0 < margin <= 1):
        raise ValueError(
            f"margin is the share of a limit to use, above 0 and at most 1, such as 0.8; "
            f"got {margin!r}."
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Shrink:
    """How requests are made cheaper under a spend limit.

    With the defaults, the model still reads all that the prompt says, and its answer is whole.
    `history=True` and `documents="auto"` or `True` remove information, and so save more.
    """

    history: bool = False
    """Leave out old parts of a conversation: first answers and large tool results."""
    documents: bool | Literal["ranked", "auto"] = "ranked"
    """What retrieved documents and other large texts may lose.

    "ranked" lets the compressor and the postprocessor drop the lowest-ranked documents whole.
    "auto" also cuts large texts down to the passages that match the question, except system text
    and calls with a schema or with output that is not text. `True` cuts those too. `False` leaves
    every document as it is.
    """
    thinking: bool = True
    """Lower the thinking level or budget."""
    output: bool = True
    """Lower the cap on output tokens. An answer that reaches it is asked for again without it."""
    min_input_tokens: int = number(4_000)
    """A prompt of at most this size is sent as it is, and no cut aims below it."""
    min_output_tokens: int = number(2_048, least=1)
    """The output cap is never lowered below this."""
    max_steps: int = number(2)
    """How many times a request may be halved."""

    def __post_init__(self) -> None:
        if self.documents not in ("ranked", "auto", True, False):
            raise ValueError(
                f'documents must be "ranked", "auto", True or False; got {self.documents!r}.'
            )
        if self.history not in (True, False):
            raise ValueError(f"history must be True or False; got {self.history!r}.")
        check_numbers(self)
