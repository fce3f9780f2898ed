"""One model of a chain: where its requests go, and how its user has set it up."""

from collections.abc import Hashable
from hashlib import sha256
from typing import NamedTuple

from msgspec import Struct

from gemini_quota._values.prompt import Turn

DEFAULT_MODELS = ("gemini-pro-latest", "gemini-flash-latest", "gemini-flash-lite-latest")
TUNING = (
    "presence_penalty",
    "frequency_penalty",
    "media_resolution",
    "top_k",
    "top_p",
    "temperature",
    "seed",
)
"""Settings that some models reject, and without which a request still asks for the same thing."""
SEARCHING = frozenset(
    {"google_search", "google_search_retrieval", "enterprise_web_search", "google_maps"}
)
"""The built-in tools that are billed by their queries, and not for what they read."""


class Thinking(NamedTuple):
    """A thinking setting. With neither field set, the model uses its default."""

    level: str | None = None
    budget: int | None = None

    @classmethod
    def of(cls, level: object, budget: int | None) -> "Thinking":
        """Read a level that is a string or an enum. As in the SDK, it overrides a budget."""
        return cls(str(getattr(level, "value", level)).lower()) if level else cls(budget=budget)


class Project(NamedTuple):
    """Where requests go and whose they are, as fingerprints from which no key can be recovered."""

    endpoint: str
    credential: str
    vertex: bool = False
    regional: bool = False
    """It is an endpoint of Vertex other than the global one."""
    owner: str = ""
    """The key or the Vertex project alone, which is the same in every region."""
    proxy: str = ""
    """The endpoint, if it is not Google's own. A simulator's money is not real money."""


def fingerprint(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12]


class Route(Struct, frozen=True):
    """A fallback's request is built only when it is needed. Until then its route is a guess."""

    model: str
    project: Project
    tier: str | None = None
    """The service tier. `None` is the standard one."""
    dedicated: bool = False
    """It asks for Vertex's provisioned throughput, which is capacity of its own."""
    thinking: Thinking = Thinking()
    shows_thoughts: bool = False
    levels: tuple[str, ...] | None = None
    """The thinking levels that it accepts: `None` if unknown, empty if it does not think."""
    default_level: str | None = None
    max_output: int | None = None
    timeout: float | None = None
    cache: str | None = None
    """The name of the cached content that its requests refer to."""
    tools: frozenset[str] = frozenset()
    """Google's built-in tools that its requests use."""
    tuning: tuple[tuple[str, Hashable], ...] = ()
    """The name and value of each setting in `TUNING` that its requests have."""
    turns: tuple[Turn, ...] | None = None
    """Its prompt, or `None` while its request has not been built."""

    @property
    def name(self) -> str:
        return model_name(self.model)

    @property
    def entry(self) -> str:
        """The name with its tier, as it is written in `models=`."""
        return f"{self.meter}@{self.tier}" if self.tier else self.meter

    @property
    def meter(self) -> str:
        """The name under which the ledger keeps its limits and its health."""
        return f"{self.name}@dedicated" if self.dedicated else self.name

    @property
    def variant(self) -> str | None:
        """The name with its tier and tools, which Gemini may refuse while plain requests pass."""
        return "+".join([self.entry, *sorted(self.tools)]) if self.tier or self.tools else None


def model_name(model: str) -> str:
    return model.removeprefix("models/")
