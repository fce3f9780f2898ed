"""The limits that the simulator enforces."""

from dataclasses import dataclass

from gemini_quota._values.options import check_numbers, number

_USUAL_TOKENS = 400_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Quota:
    """One model's limits in each project. `None` is no limit; 0 is a model the tier lacks."""

    rpm: int | None = number(None, example=15)
    """Requests a minute. Each text in a batch of embeddings is a request."""
    tpm: int | None = number(None, example=250_000)
    """Input tokens a minute."""
    rpd: int | None = number(None, example=250)
    """Requests a day, until midnight Pacific."""
    sliding: bool = False
    """Count the last 60 seconds instead of the clock's current minute."""
    stated_rpm: int | None = number(None, example=15)
    """The limit that errors state, where it differs from the `rpm` admitted."""

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.stated_rpm is not None and self.rpm is None:
            raise ValueError("stated_rpm needs rpm, as in Quota(rpm=20, stated_rpm=18).")


@dataclass(frozen=True, slots=True, kw_only=True)
class Spend:
    """A rolling limit on what a project spends across all its models.

    Only paying projects have one, so with it quota errors stop naming the free tier.
    """

    tokens: int = number(_USUAL_TOKENS)
    """Requests are refused once the window holds this many: input + 6 x (output + thinking)."""
    dollars: float | None = number(None, example=10)
    """A limit in dollars, instead of `tokens`. Each answer is charged as it ends."""
    window: float = number(600, least=1)
    """The window's length in seconds."""
    explicit: bool = True
    """Whether the error names the spend limit, or is a bare 429."""

    def __post_init__(self) -> None:
        check_numbers(self)
        if self.dollars is not None and self.tokens != _USUAL_TOKENS:
            raise ValueError("Spend takes dollars or tokens, not both.")
