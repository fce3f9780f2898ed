"""A chain of stock models under one guard: its settings, and copies of it with other models."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from langchain_core.language_models import ModelProfile
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.history import RunnableWithMessageHistory
from pydantic import Field, field_serializer

from gemini_quota import QuotaGuard
from gemini_quota._integration import Project, adopt, check_model, project_of
from langchain_gemini_quota import _stock
from langchain_gemini_quota._private import GuardedInitModel, StockProxy, wrap_inside_history
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._tree import copy_with, rewrite


class ModelChain(StockProxy):
    models: list[Any]
    guard: QuotaGuard = Field(exclude=True)
    streaming: bool | None = None

    # These describe the model's place in a `with_fallbacks`. `Invocation` documents them.
    _has_fallback: bool = False
    _home: Project | None = None

    if TYPE_CHECKING:
        # `__getattr__` also gives the stock model's other settings, without types.
        model: str = ""
        temperature: float | None = None
        max_output_tokens: int | None = None

    @abstractmethod
    def _guard_fallbacks(self, combined: RunnableWithFallbacks[Any, Any]) -> Any: ...

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A stock setting in `update` goes to every model, and `model` replaces the first."""
        own = dict(update or {})
        settings = {field: own.pop(name) for name, field in _STOCK_SETTINGS.items() if name in own}
        if "models" in own:
            raise TypeError("For other models, make another QuotaAwareChatModel(models=[…]).")
        copy = super().model_copy(update=own, deep=deep)
        if not settings:
            return copy
        name = settings.pop("model", None)
        first, *rest = copy._stock = [_stock.with_settings(each, settings) for each in copy._stock]
        if name is None:
            return copy
        check_model(name, str)
        return copy._with_first(_stock.renamed(first, name), rest)

    def _with_first(self, first: Stock, rest: Sequence[Stock] | None = None) -> Self:
        """A copy with another first model, whose settings pass to the fallbacks given by name."""
        client = self._stock[0].client
        stock = [first]
        for entry, model in zip(self.models[1:], rest or self._stock[1:], strict=True):
            inherits = isinstance(entry, str) and model.client is client
            stock.append(_stock.renamed(first, entry) if inherits else model)
        return self._with_chain([first, *self.models[1:]], stock, _stock.shared_profile(stock))

    def _with_later_models(self, fallbacks: Sequence[str | Stock], guard: QuotaGuard) -> Self:
        """A copy under `guard`, extended by those of `fallbacks` that it does not have yet."""
        entries, stock = list(self.models), list(self._stock)
        for entry in fallbacks:
            model = _stock.renamed(stock[0], entry) if isinstance(entry, str) else entry
            if _stock.entry(model).identity not in (_stock.entry(each).identity for each in stock):
                entries.append(entry)
                stock.append(model)
        added = stock[len(self._stock) :]
        copy = copy_with(self, **_stock.options({"guard": guard}, [self, *added]))
        return copy._with_chain(entries, stock, _stock.shared_profile([self, *added]))

    def _with_chain(self, entries: list[Any], stock: list[Stock], profile: ModelProfile) -> Self:
        copy = copy_with(self, profile=profile)
        vars(copy)["models"], copy._stock = entries, stock
        copy._adopt()
        return copy

    def _adopt(self) -> None:
        adopt(self.guard, list(map(_stock.entry, self._stock)), self._home)

    def _first_project(self) -> Project:
        return self._home or project_of(self._stock[0].client)

    @field_serializer("models")
    def _dump_models(self, _: object) -> list[str]:
        return self._names()

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("models", self._names())]

    def __getattr__(self, name: str) -> Any:
        """Settings such as `model` and `temperature` read as the first model's."""
        if field := _STOCK_SETTINGS.get(name):
            return _stock.setting(self._stock[0], field)
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        """A stock setting goes to copies of the stock models, since those may be the user's."""
        if name in _STOCK_SETTINGS or name == "models":
            copy = self.model_copy(update={name: value})
            vars(self).update(models=copy.models, profile=copy.profile)
            self._stock = copy._stock
        else:
            super().__setattr__(name, value)


def guarded_models(runnable: object) -> list[ModelChain | GuardedInitModel]:
    """The guarded chat models in a runnable, in order."""
    found = []

    def note(part: object) -> object:
        if isinstance(part, RunnableWithMessageHistory):
            return wrap_inside_history(part, lambda inner: rewrite(inner, note))
        if isinstance(part, ModelChain | GuardedInitModel):
            found.append(part)
            return part
        return None

    rewrite(runnable, note)
    return found


_STOCK_SETTINGS = {
    name: field
    for field, info in Stock.model_fields.items()
    for name in (field, info.alias or field)
    if field not in ModelChain.model_fields
} | {"async_client": "async_client", "service_tier": "service_tier"}
