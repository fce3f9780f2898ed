"""The simulator's settings, which a test may change while it runs."""

from collections import UserDict
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass

from gemini_quota._values.options import require_number
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import Request, model_name
from gemini_quota.testing._script import Step


@dataclass(eq=False, repr=False)
class Settings:
    """Each assignment is checked, so a mistake fails in the test and not in a server thread."""

    quotas: MutableMapping[str, Quota]
    spend: Spend | None
    latency: float
    reply: Callable[[Request], Step] | None

    def __setattr__(self, name: str, value: object) -> None:
        match name, value:
            case "quotas", Mapping() as quotas:
                value = _Quotas(quotas)
            case "quotas", _:
                raise TypeError(f'quotas looks like {{"a-model": Quota(rpm=15)}}; got {value!r}.')
            case "spend", _ if not isinstance(value, Spend | None):
                raise TypeError(f"spend looks like Spend(tokens=400_000); got {value!r}.")
            case "reply", _ if not (value is None or callable(value)):
                raise TypeError(f"reply is a function of the request; got {value!r}.")
            case "latency", _:
                require_number("latency", value, least=0, example=0.05)
        super().__setattr__(name, value)


class _Quotas(UserDict[str, Quota]):
    def __setitem__(self, model: str, quota: Quota) -> None:
        if not isinstance(quota, Quota):
            raise TypeError(f"The quota of {model} should look like Quota(rpm=15); got {quota!r}.")
        super().__setitem__(model_name(model), quota)
