"""One model of a chain: where its requests go, and how its user has set it up."""

from dataclasses import dataclass
from typing import NamedTuple

DEFAULT_MODELS = ("gemini-pro-latest", "gemini-flash-latest", "gemini-flash-lite-latest")


class Thinking(NamedTuple):
    """With neither set, the model's default."""

    level: str | None = None
    budget: int | None = None

    @classmethod
    def of(cls, level: object, budget: int | None) -> "Thinking":
        """From a level as the SDK or a framework spells it. As with them, a level wins."""
        return cls(_name(level)) if level else cls(budget=budget)


class Account(NamedTuple):
    """Fingerprints, from which no key can be recovered."""

    endpoint: str
    credential: str


@dataclass(frozen=True, slots=True)
class Route:
    model: str
    account: Account
    tier: object = None
    thinking: Thinking = Thinking()  # noqa: RUF009 (immutable)
    levels: tuple[str, ...] | None = None
    """The thinking levels that it accepts: `None` if unknown, empty if it does not think."""
    default_level: str | None = None
    max_output: int | None = None
    timeout: float | None = None
    cache: str | None = None
    """The name of the cached content that its requests refer to."""
    tools: frozenset[str] = frozenset()
    """Google's built-in tools that its requests use."""

    @property
    def name(self) -> str:
        return model_name(self.model)

    @property
    def bucket(self) -> str:
        """What its quota is counted under. Service tiers count separately."""
        if self.tier and (tier := _name(self.tier)) not in ("standard", "unspecified"):
            return f"{self.name}@{tier}"
        return self.name


def model_name(model: str) -> str:
    return model.removeprefix("models/")


def _name(value: object) -> str:
    return str(getattr(value, "value", value)).lower()
