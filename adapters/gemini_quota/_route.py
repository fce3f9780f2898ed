"""One model of a chain: where its requests go, and how its user has set it up."""

import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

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

    @classmethod
    def of(cls, client: Any) -> "Account":
        """From a `google.genai.Client`, which has resolved the arguments and the environment."""
        api = client._api_client
        url = (api._http_options.base_url or "").rstrip("/")
        identity = f"{api.project}/{api.location}" if api.vertexai and api.project else api.api_key
        endpoint = f"{'vertex' if api.vertexai else 'gemini'} {url}"
        return cls(_fingerprint(endpoint), _fingerprint(f"{endpoint} {identity}"))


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

    @property
    def name(self) -> str:
        return model_name(self.model)

    @property
    def bucket(self) -> str:
        """What its quota is counted under. Service tiers count separately."""
        tier = _name(self.tier or "standard")
        return self.name if tier in ("standard", "unspecified") else f"{self.name}@{tier}"


def model_name(model: str) -> str:
    return model.removeprefix("models/")


def _name(value: object) -> str:
    return str(getattr(value, "value", value)).lower()


@functools.lru_cache(maxsize=256)
def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
