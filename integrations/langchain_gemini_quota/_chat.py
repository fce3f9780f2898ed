"""`QuotaAwareChatModel`."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from typing import TYPE_CHECKING, Any, Self, cast

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import (
    BaseChatModel,
    LangSmithParams,
    LanguageModelInput,
    ModelProfile,
)
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableSerializable, RunnableWithFallbacks
from pydantic import Field, PrivateAttr, field_serializer

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    adopt,
    arun,
    astream,
    check_settings,
    check_spelling,
    chosen_guard,
    chosen_models,
    run,
    stream,
)
from langchain_gemini_quota import _stock
from langchain_gemini_quota._cache import caching_whole_answers
from langchain_gemini_quota._configurable import GuardedConfigurable
from langchain_gemini_quota._error import UnlessQuota
from langchain_gemini_quota._exchange import ChatCall, ChatStream
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._tree import changed, rewrite


class QuotaAwareChatModel(BaseChatModel):
    """Gemini's chat models, in order of preference, behind one `QuotaGuard`.

    Args:
        models: Names, or configured `ChatGoogleGenerativeAI` models, which are left unchanged.
            By default Pro, Flash and Flash-Lite.
        model: One name or model, for `models=[model]`.
        guard: By default `QuotaGuard()`.
        **kwargs: LangChain's own options, such as `cache`, and the keywords of
            `ChatGoogleGenerativeAI`, for the models that are given by name.
    """

    models: list[Any]
    guard: QuotaGuard = Field(exclude=True)
    streaming: bool | None = None

    _stock: list[Stock] = PrivateAttr()
    _has_fallback: bool = PrivateAttr(default=False)
    _home: str | None = PrivateAttr(default=None)

    def __init__(
        self,
        *,
        models: Sequence[str | Stock] | None = None,
        model: str | Stock | None = None,
        guard: QuotaGuard | None = None,
        **kwargs: Any,
    ) -> None:
        entries = chosen_models(model, models, Stock)
        own = {name: kwargs.pop(name) for name in type(self).model_fields if name in kwargs}
        if "fallbacks" in kwargs:
            raise TypeError("List the fallbacks in models, as in models=[first, second].")
        check_spelling(kwargs, Stock, "models", "guard")
        # The Interactions API has a `store` of its own, which is a flag.
        check_settings(kwargs, entries, ["store"] if isinstance(kwargs.get("store"), bool) else [])
        guard = chosen_guard(guard)
        stock = _stock.build(entries, kwargs)
        own.update(models=entries, guard=guard)
        own.setdefault("profile", _stock.shared_profile(stock))
        super().__init__(**_stock.options(own, stock))
        self._stock = stock
        adopt(guard, _stock.account_of(stock[0]))

    # One call

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return run(self.guard, ChatCall(*self._call(messages, stop, kwargs)))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await arun(self.guard, ChatCall(*self._call(messages, stop, kwargs)))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        exchange = ChatStream(*self._call(messages, stop, kwargs))
        with closing(stream(self.guard, exchange)) as chunks:
            for chunk in chunks:
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        exchange = ChatStream(*self._call(messages, stop, kwargs))
        async with aclosing(astream(self.guard, exchange)) as chunks:
            async for chunk in chunks:
                if run_manager:
                    await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    def _call(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any]
    ) -> tuple[list[Stock], list[BaseMessage], dict[str, Any], bool, str | None]:
        kwargs = _stock.with_code_execution(kwargs | {"stop": stop})
        first, *rest = self._stock
        if name := kwargs.pop("model", None):
            # Passed on, it would send every model's request to this one.
            first = _stock.sibling(first, name)
        return [first, *rest], messages, kwargs, self._has_fallback, self._home

    def _generate_with_cache(self, *args: Any, **kwargs: Any) -> ChatResult:
        return BaseChatModel._generate_with_cache(caching_whole_answers(self), *args, **kwargs)

    async def _agenerate_with_cache(self, *args: Any, **kwargs: Any) -> ChatResult:
        model = caching_whole_answers(self)
        return await BaseChatModel._agenerate_with_cache(model, *args, **kwargs)

    # Composition. `with_fallbacks` passes a method on to the fallbacks only if its return
    # annotation resolves at run time.

    def bind_tools(
        self, tools: Sequence[Any], *args: Any, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """As on `ChatGoogleGenerativeAI`, for every model of the chain."""
        bound = self._stock[0].bind_tools(tools, *args, tool_choice=tool_choice, **kwargs)
        return self._in_place_of_stock(bound)

    def with_structured_output(
        self, schema: Any, *args: Any, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """As on `ChatGoogleGenerativeAI`, for every model of the chain."""
        structured = self._stock[0].with_structured_output(schema, *args, **kwargs)
        return self._in_place_of_stock(structured)

    def with_fallbacks(
        self, *args: Any, **kwargs: Any
    ) -> RunnableWithFallbacks[LanguageModelInput, AIMessage]:
        """As in LangChain, after the guard's remedies. Gemini fallbacks come under this guard."""
        from langchain_gemini_quota._guarding import Guarding

        combined = super().with_fallbacks(*args, **kwargs)
        return Guarding(default_guard=self.guard).with_fallbacks(combined)

    def with_retry(
        self, *, retry_if_exception_type: Any = (Exception,), **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        condition: Any = UnlessQuota(retry_if_exception_type)
        return super().with_retry(retry_if_exception_type=condition, **kwargs)

    def configurable_fields(
        self, **kwargs: Any
    ) -> RunnableSerializable[LanguageModelInput, AIMessage]:
        """The stock model's fields, for the first model and the names that inherit from it."""
        source = self._stock[0].configurable_fields(**kwargs)
        return GuardedConfigurable(source=source, default=self, wrap=self._led_by)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A stock setting in `update` goes to every model, and `model` replaces the first."""
        own = dict(update or {})
        settings = {name: own.pop(name) for name in _STOCK_SETTINGS & own.keys()}
        if "models" in own:
            raise TypeError("For other models, make another QuotaAwareChatModel(models=[…]).")
        copy = super().model_copy(update=own, deep=deep)
        if not settings:
            return copy
        name = settings.pop("model", None)
        first, *rest = [changed(model, **settings) for model in copy._stock]
        return copy._led_by(_stock.sibling(first, name) if name else first, rest)

    def _in_place_of_stock(self, runnable: Any) -> Runnable[LanguageModelInput, Any]:
        replaced = rewrite(runnable, lambda part: self if isinstance(part, Stock) else None)
        return cast(Runnable[LanguageModelInput, Any], replaced)

    def _led_by(self, first: Stock, rest: Sequence[Stock] | None = None) -> Self:
        """With another first model. The names that shared the old one's settings take its own."""
        client = self._stock[0].client
        stock = [first]
        for entry, model in zip(self.models[1:], rest or self._stock[1:], strict=True):
            inherits = isinstance(entry, str) and model.client is client
            stock.append(_stock.sibling(first, entry) if inherits else model)
        return self._with_chain([first, *self.models[1:]], stock, _stock.shared_profile(stock))

    def _followed_by(self, fallbacks: Sequence[str | Stock], guard: QuotaGuard) -> Self:
        """With those of `fallbacks` that it does not have already."""
        entries, stock = list(self.models), list(self._stock)
        for entry in fallbacks:
            model = _stock.sibling(stock[0], entry) if isinstance(entry, str) else entry
            if _stock.identity(model) not in map(_stock.identity, stock):
                entries.append(entry)
                stock.append(model)
        added = stock[len(self._stock) :]
        copy = changed(self, **_stock.options({"guard": guard}, [self, *added]))
        return copy._with_chain(entries, stock, _stock.shared_profile([self, *added]))

    def _with_chain(self, entries: list[Any], stock: list[Stock], profile: ModelProfile) -> Self:
        copy = changed(self, profile=profile)
        copy.models, copy._stock = entries, stock
        adopt(copy.guard, _stock.account_of(stock[0]))
        return copy

    # What it says about itself

    @property
    def _llm_type(self) -> str:
        return self._stock[0]._llm_type

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {**self._stock[0]._identifying_params, "models": self._names()}

    def _get_invocation_params(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._stock[0]._get_invocation_params(*args, **kwargs) | {"models": self._names()}

    def _get_ls_params(self, *args: Any, **kwargs: Any) -> LangSmithParams:
        return self._stock[0]._get_ls_params(*args, **kwargs)

    def _get_llm_string(self, *args: Any, **kwargs: Any) -> str:
        """The cache's key. Any model of the chain may have given the answer."""
        return "\n".join(model._get_llm_string(*args, **kwargs) for model in self._stock)

    def get_num_tokens(self, text: str) -> int:
        """A request to Gemini, as on the stock model."""
        return self._stock[0].get_num_tokens(text)

    async def aclose(self) -> None:
        for model in self._stock:
            await model.aclose()

    @field_serializer("models")
    def _dump_models(self, _: object) -> list[str]:
        return self._names()

    def _names(self) -> list[str]:
        return [model.model for model in self._stock]

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("models", self._names())]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Settings such as `model` and `temperature` read as the first model's."""
            # pydantic's own way to a private attribute is slow, and each call takes it six times.
            if name in _PRIVATE and name in (private := self.__pydantic_private__ or ()):
                return private[name]
            if name in _STOCK_SETTINGS:
                return getattr(self._stock[0], name)
            return super().__getattr__(name)


_PRIVATE = frozenset(QuotaAwareChatModel.__private_attributes__)
_STOCK_SETTINGS = {*Stock.model_fields, "thinking_level", "async_client"}
_STOCK_SETTINGS -= set(QuotaAwareChatModel.model_fields)
