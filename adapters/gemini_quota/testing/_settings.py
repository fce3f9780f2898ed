"""The simulator's settings, which a test may change while it runs."""

from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass

from gemini_quota._values.options import require_number
from gemini_quota.testing._conditions import Conditions
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import Request, model_name
from gemini_quota.testing._script import Step

_BY_MODEL = {
    "quotas": (Quota, "Quota(rpm=15)"),
    "conditions": (Conditions, "Conditions(overloaded=0.3)"),
}


@dataclass(eq=False, repr=False)
class Settings:
    """Each assignment is checked, so a mistake fails in the test and not in a server thread."""

    quotas: MutableMapping[str, Quota]
    spend: Spend | None
    latency: float
    reply: Callable[[Request], Step] | None
    conditions: MutableMapping[str, Conditions]

    def __setattr__(self, name: str, value: object) -> None:
        match name, value:
            case "quotas" | "conditions", _:
                kind, example = _BY_MODEL[name]
                if not isinstance(value, Mapping):
                    raise TypeError(f'{name} looks like {{"a-model": {example}}}; got {value!r}.')
                value = _ByModel(kind, example, value)
            case "spend", _ if not isinstance(value, Spend | None):
                raise TypeError(f"spend looks like Spend(tokens=400_000); got {value!r}.")
            case "reply", _ if not (value is None or callable(value)):
                raise TypeError(f"reply is a function of the request; got {value!r}.")
            case "latency", _:
                require_number("latency", value, least=0, example=0.05)
        super().__setattr__(name, value)


class _ByModel(UserDict[str, object]):
    def __init__(self, kind: type, example: str, values: Mapping[str, object]) -> None:
        self._kind, self._example = kind, example
        super().__init__(values)

    def __setitem__(self, model: str, value: object) -> None:
        if not isinstance(value, self._kind):
            what = self._kind.__name__.lower()
            raise TypeError(
                f"The {what} of {model} should look like {self._example}; got {value!r}."
            )
        super().__setitem__(model_name(model), value)
