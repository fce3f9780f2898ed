"""The model from `init_chat_model(configurable_fields=…)`, which is built anew for each call."""

from collections.abc import Callable
from typing import Any, cast

from langchain.chat_models.base import _ConfigurableModel
from langchain_core.runnables import Runnable, RunnableConfig


def may_be_gemini(model: _ConfigurableModel) -> bool:
    fields = model._configurable_fields
    return (
        fields == "any" or "model" in fields or "gemini" in model._default_config.get("model", "")
    )


class GuardedInitModel(_ConfigurableModel):
    def __init__(self, source: _ConfigurableModel, wrap: Callable[[Any], Any]) -> None:
        vars(self).update(vars(source))
        self._source, self._wrap = source, wrap

    def _model(self, config: RunnableConfig | None = None) -> Runnable[Any, Any]:
        return cast(Runnable[Any, Any], self._wrap(self._source._model(config)))

    def with_config(self, *args: Any, **kwargs: Any) -> "GuardedInitModel":
        return GuardedInitModel(self._source.with_config(*args, **kwargs), self._wrap)

    def bind_tools(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return self._guarded(self._source.bind_tools(*args, **kwargs))

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return self._guarded(self._source.with_structured_output(*args, **kwargs))

    def _guarded(self, derived: Runnable[Any, Any]) -> "GuardedInitModel":
        return GuardedInitModel(cast(_ConfigurableModel, derived), self._wrap)
