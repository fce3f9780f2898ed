"""The simulator's settings, which a test may change while it runs."""

import math
from collections import UserDict
from collections.abc import Callable, Collection, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from gemini_quota._values.options import require_number
from gemini_quota.testing._conditions import Conditions
from gemini_quota.testing._features import FEATURES
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import Request, model_name
from gemini_quota.testing._script import Step

T = TypeVar("T")


class _Shape(NamedTuple):
    """How to check the entries of a setting that is a mapping, and how to describe a mistake."""

    noun: str
    fits: Callable[[object], bool]
    example: str
    example_key: str = "a-model"
    key: Callable[[str], str] = model_name


_SHAPES = {
    "quotas": _Shape("quota", lambda value: isinstance(value, Quota), "Quota(rpm=15)"),
    "conditions": _Shape(
        "conditions", lambda value: isinstance(value, Conditions), "Conditions(overloaded=0.3)"
    ),
    "aliases": _Shape("target", lambda value: isinstance(value, str), '"gemini-3.8-flash"'),
    "lacks": _Shape(
        "missing features",
        lambda value: isinstance(value, Collection) and all(name in FEATURES for name in value),
        str(list(FEATURES)),
    ),
    "files": _Shape(
        "seconds or pages",
        lambda value: isinstance(value, int | float) and 0 < value < math.inf,
        "3_600",
        example_key="gs://bucket/talk.mp4",
        key=str,
    ),
}


@dataclass(eq=False, repr=False)
class Settings:
    """Each assignment is checked, so a mistake fails in the test and not in a server thread."""

    quotas: MutableMapping[str, Quota]
    spend: Spend | None
    latency: float
    reply: Callable[[Request], Step] | None
    conditions: MutableMapping[str, Conditions]
    aliases: MutableMapping[str, str]
    lacks: MutableMapping[str, Collection[str]]
    files: MutableMapping[str, float]
    strict: bool

    def __setattr__(self, name: str, value: object) -> None:
        match name, value:
            case _ if shape := _SHAPES.get(name):
                if not isinstance(value, Mapping):
                    example = f'{{"{shape.example_key}": {shape.example}}}'
                    raise TypeError(f"{name} looks like {example}; got {value!r}.")
                value = _Checked(shape, value)
            case "spend", _ if not isinstance(value, Spend | None):
                raise TypeError(f"spend looks like Spend(tokens=400_000); got {value!r}.")
            case "reply", _ if not (value is None or callable(value)):
                raise TypeError(f"reply is a function of the request; got {value!r}.")
            case "strict", _ if not isinstance(value, bool):
                raise TypeError(f"strict is True or False; got {value!r}.")
            case "latency", _:
                require_number("latency", value, least=0, example=0.05)
        super().__setattr__(name, value)


def model_names(settings: Settings, request: Request) -> list[str]:
    """All the names of the request's model, beginning with the one that the request used."""
    others = (alias for alias, model in settings.aliases.items() if model == request.version)
    return [request.model, request.version, *others]


def for_model(
    setting: Mapping[str, T], settings: Settings, request: Request, suffix: str = ""
) -> T | None:
    """The entry under any of the model's names, else under "*"."""
    keys = (name + suffix for name in (*model_names(settings, request), "*"))
    return next((setting[key] for key in keys if key in setting), None)


class _Checked(UserDict[str, object]):
    def __init__(self, shape: _Shape, values: Mapping[str, object]) -> None:
        self._shape = shape
        super().__init__(values)

    def __setitem__(self, key: str, value: object) -> None:
        shape = self._shape
        if not shape.fits(value):
            raise TypeError(
                f"The {shape.noun} of {key} should look like {shape.example}; got {value!r}."
            )
        super().__setitem__(shape.key(key), value)

    def __or__(self, other: Any) -> Any:
        return {**self, **other}

    def __ror__(self, other: Any) -> Any:
        return {**other, **self}
