"""Every use of LangChain's private names, apart from its documented hooks for subclasses."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

from langchain_core.language_models import BaseChatModel, LangSmithParams, ModelProfile
from langchain_core.outputs import ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langchain_google_genai import ChatGoogleGenerativeAI as Stock
from langchain_google_genai import GoogleGenerativeAIEmbeddings as StockEmbeddings
from langchain_google_genai.chat_models import _ClientCleanup, _get_default_model_profile

from gemini_quota import QuotaGuard
from gemini_quota._integration import plain_name
from langchain_gemini_quota._batch import InterruptibleBatches
from langchain_gemini_quota._streams import StreamsKeepBlocks
from langchain_gemini_quota._tree import rewrite_parts

try:
    from langchain.chat_models.base import _ConfigurableModel
except ImportError:  # `langchain` is optional, and without it no model is of this class.

    class _ConfigurableModel: ...  # type: ignore[no-redef]


_HAS_INTERACTIONS = hasattr(Stock, "_use_interactions_api")  # Since langchain-google-genai 4.6.


class StockProxy(BaseChatModel):
    """A chat model that describes itself to traces and caches as its stock models would."""

    _stock: list[Stock]

    def _names(self) -> list[str]:
        return [model.model for model in self._stock]

    @property
    def _llm_type(self) -> str:
        return self._stock[0]._llm_type

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {**self._stock[0]._identifying_params, "models": self._names()}

    def _get_invocation_params(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._stock[0]._get_invocation_params(*args, **kwargs) | {"models": self._names()}

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        params = self._stock[0]._get_ls_params(*args, **kwargs)
        # Tracers look a price up by this name.
        params["ls_model_name"] = plain_name(params["ls_model_name"])
        return params

    def _get_llm_string(self, *args: Any, **kwargs: Any) -> str:
        """The cache key for the first model's answers. It covers every model of the chain."""
        return "\n".join(model._get_llm_string(*args, **kwargs) for model in self._stock)

    def _fallback_keys(self, stop: list[str] | None, kwargs: Mapping[str, Any]) -> list[str]:
        """For each fallback, the cache key that it would have if it were used alone."""
        own = {name: value for name, value in kwargs.items() if name != "model"}
        return [model._get_llm_string(stop, **own) for model in self._stock[1:]]

    @abstractmethod
    def _for_call(self, *args: Any, **kwargs: Any) -> Self:
        """A copy of the model for one call. The arguments are those of `_generate`."""

    def _generate_with_cache(self, *args: Any, **kwargs: Any) -> ChatResult:
        model = self._for_call(*args, **kwargs)
        return BaseChatModel._generate_with_cache(model, *args, **kwargs)

    async def _agenerate_with_cache(self, *args: Any, **kwargs: Any) -> ChatResult:
        model = self._for_call(*args, **kwargs)
        return await BaseChatModel._agenerate_with_cache(model, *args, **kwargs)


def method(model: Stock, name: str, client: Any) -> Callable[..., Any]:
    """A stock method that sends through this client, past the model's cache and callbacks."""
    own = model.model_copy(update={"client": client, "max_retries": None})
    if _HAS_INTERACTIONS:
        own._client_cleanup = _Resources(model, client)
    return cast(Callable[..., Any], getattr(own, f"_{name}"))


class _Resources(_ClientCleanup):
    """The stock model keeps its own resources for the Interactions API here. These are guarded."""

    def __init__(self, model: Stock, client: Any) -> None:
        self._model, self._client, self._closed = model, client, True
        self._private_sync_source, self._private_async_source = client, client.aio
        self._private_sync_client_id, self._private_async_client_id = id(client), id(client.aio)

    _private_sync_interactions = property(lambda self: self._client.interactions)
    _private_async_interactions = property(lambda self: self._client.aio.interactions)

    def register_async_loop(self) -> None:
        self._model.async_client  # noqa: B018 (reading it tells the model's own clean-up the loop)


def default_profile(name: str) -> ModelProfile:
    return _get_default_model_profile(re.sub(r"-\d{3}$", "", plain_name(name).rpartition("/")[2]))


def uses_interactions(model: Stock, kwargs: Mapping[str, Any]) -> bool:
    return _HAS_INTERACTIONS and cast(Any, model)._use_interactions_api(kwargs)


def batches(texts: list[str], most: int) -> list[list[str]]:
    return StockEmbeddings._prepare_batches(texts, most)


def prepare(node: Any, config: RunnableConfig | None) -> Any:
    """Resolve one level of a configurable. The public `prepare` would add its config twice."""
    return node._prepare(config)


def wrap_inside_history(node: RunnableWithMessageHistory, wrap: Callable[[Any], Any]) -> Any:
    """A copy of `node` with `wrap` applied to its runnable, which it keeps in two closures."""

    def replace_closures(part: Any) -> Any:
        if not (isinstance(part, RunnableLambda) and part.name == "_call_runnable_sync"):
            return None
        originals = [_held_by(part.func), _held_by(part.afunc)]
        for_sync, for_async = wrapped = list(map(wrap, originals))
        if all(new is old for new, old in zip(wrapped, originals, strict=True)):
            return part

        async def choose_async(_: Any) -> Any:
            return for_async

        return RunnableLambda(lambda _: for_sync, choose_async, name=part.name)

    return rewrite_parts(node, replace_closures)


def _held_by(function: Any) -> Any:
    (cell,) = function.__closure__
    return cell.cell_contents


def is_init_model(node: object) -> bool:
    return isinstance(node, _ConfigurableModel)


def may_be_gemini(model: _ConfigurableModel) -> bool:
    fields = model._configurable_fields
    return (
        fields == "any" or "model" in fields or "gemini" in model._default_config.get("model", "")
    )


class GuardedInitModel(StreamsKeepBlocks, InterruptibleBatches, _ConfigurableModel):
    """Guards the model that `init_chat_model(configurable_fields=…)` builds for each call."""

    def __init__(self, source: Any, wrap: Callable[[Any], Any], guard: QuotaGuard) -> None:
        vars(self).update(vars(source))
        self._source, self._wrap, self.guard = source, wrap, guard

    def _model(self, config: RunnableConfig | None = None) -> Runnable[Any, Any]:
        return cast(Runnable[Any, Any], self._wrap(self._source._model(config)))

    def _guard_fallbacks(self, combined: Any) -> Any:
        return self._wrap(combined)

    def with_fallbacks(self, *args: Any, **kwargs: Any) -> Any:
        return self._wrap(super().with_fallbacks(*args, **kwargs))

    def with_retry(self, **kwargs: Any) -> Any:
        return self._wrap(super().with_retry(**kwargs))

    def with_config(self, *args: Any, **kwargs: Any) -> "GuardedInitModel":
        return GuardedInitModel(self._source.with_config(*args, **kwargs), self._wrap, self.guard)

    def bind_tools(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return GuardedInitModel(self._source.bind_tools(*args, **kwargs), self._wrap, self.guard)

    def with_structured_output(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        return GuardedInitModel(
            self._source.with_structured_output(*args, **kwargs), self._wrap, self.guard
        )
