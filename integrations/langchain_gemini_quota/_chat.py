"""`QuotaAwareChatModel`, which takes the place of `ChatGoogleGenerativeAI`."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
from copy import copy
from typing import TYPE_CHECKING, Any, Self, cast

from langchain_core.callbacks import (
    AsyncCallbackManagerForLLMRun,
    BaseRunManager,
    CallbackManagerForLLMRun,
)
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableParallel,
    RunnableSerializable,
    RunnableWithFallbacks,
)

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    OwnBlocks,
    check_settings,
    check_spelling,
    chosen_guard,
    chosen_models,
    keeping_blocks,
)
from langchain_gemini_quota import _calls, _stock
from langchain_gemini_quota._cache import caching_by_model
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._configurable import GuardedConfigurable
from langchain_gemini_quota._derived import PassesGuardOn, derived
from langchain_gemini_quota._installer import GuardInstaller
from langchain_gemini_quota._run import attributed_to, planned_run
from langchain_gemini_quota._stock import Stock
from langchain_gemini_quota._tree import rewrite

Messages = list[BaseMessage]
Stop = list[str] | None
Run = CallbackManagerForLLMRun | None
AsyncRun = AsyncCallbackManagerForLLMRun | None


class QuotaAwareChatModel(PassesGuardOn, ModelChain):
    """Gemini's chat models, in order of preference, behind one `QuotaGuard`.

    Args:
        models: Names, or configured `ChatGoogleGenerativeAI` models, which are left unchanged.
            A name may end in a service tier, `@batch`, `@flex` or `@priority`.
            By default Pro, Flash and Flash-Lite.
        model: One name or model, for `models=[model]`.
        guard: By default `QuotaGuard()`.
        **kwargs: LangChain's own options, such as `cache`, and the keywords of
            `ChatGoogleGenerativeAI`, for the models that are given by name.
    """

    _run: BaseRunManager | None = None
    """Set on the copy that serves one call, because LangChain does not give `_stream` its run."""
    _blocks: AbstractContextManager[None] = nullcontext()
    """Set on the copy that serves a stream of version 3, which is not a generator to wrap."""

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
        self._adopt()

    # One call

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        run, config = planned_run(self, config)
        return keeping_blocks(BaseChatModel.stream(self._in_run(run), input, config, **kwargs))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        run, config = planned_run(self, config)
        return keeping_blocks(BaseChatModel.astream(self._in_run(run), input, config, **kwargs))

    if not TYPE_CHECKING:

        def stream_events(self, *args: Any, **kwargs: Any) -> Any:
            return BaseChatModel.stream_events(self._in_own_blocks(), *args, **kwargs)

        def astream_events(self, *args: Any, **kwargs: Any) -> Any:
            model = self._in_own_blocks() if kwargs.get("version") == "v3" else self
            return PassesGuardOn.astream_events(model, *args, **kwargs)

    def _generate(
        self, messages: Messages, stop: Stop = None, run_manager: Run = None, **kwargs: Any
    ) -> ChatResult:
        return self._begin(messages, stop, run_manager, kwargs).generate()

    async def _agenerate(
        self, messages: Messages, stop: Stop = None, run_manager: AsyncRun = None, **kwargs: Any
    ) -> ChatResult:
        return await self._begin(messages, stop, run_manager, kwargs).agenerate()

    def _stream(
        self, messages: Messages, stop: Stop = None, run_manager: Run = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        with closing(self._begin(messages, stop, run_manager, kwargs).stream()) as chunks:
            for chunk in chunks:
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    async def _astream(
        self, messages: Messages, stop: Stop = None, run_manager: AsyncRun = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async with aclosing(self._begin(messages, stop, run_manager, kwargs).astream()) as chunks:
            async for chunk in chunks:
                if run_manager:
                    await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    def _begin(self, messages: Messages, stop: Stop, run: Any, kwargs: Any) -> _calls.ChatCall:
        with self._blocks, attributed_to(run := run or self._run):
            return _calls.ChatCall(self, messages, kwargs | {"stop": stop}, run)

    def _for_call(
        self, messages: Messages, stop: Stop = None, run_manager: Any = None, **kwargs: Any
    ) -> Self:
        return caching_by_model(
            self._in_run(run_manager),
            lambda _: self._begin(messages, stop, run_manager, kwargs),
            lambda: self._fallback_keys(stop, kwargs),
        )

    def _in_run(self, run: BaseRunManager) -> Self:
        model = copy(self)
        model._run = run
        return model

    def _in_own_blocks(self) -> Self:
        model = copy(self)
        model._blocks = OwnBlocks()
        return model

    # Composition. `with_fallbacks` passes a method on to the fallbacks only if its return
    # annotation resolves at run time.

    def bind_tools(
        self, tools: Sequence[Any], *args: Any, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Bind tools to every model of the chain, as `ChatGoogleGenerativeAI` does to one."""
        bound = self._stock[0].bind_tools(tools, *args, tool_choice=tool_choice, **kwargs)
        return self._in_place_of_stock(bound)

    def with_structured_output(
        self, schema: Any, *args: Any, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Ask every model of the chain for this schema, as `ChatGoogleGenerativeAI` does."""
        structured = self._stock[0].with_structured_output(schema, *args, **kwargs)
        return self._in_place_of_stock(structured)

    def _guard_fallbacks(self, combined: RunnableWithFallbacks[Any, Any]) -> Any:
        return GuardInstaller(QuotaAwareChatModel, self.guard).with_fallbacks(combined)

    def configurable_fields(
        self, **kwargs: Any
    ) -> RunnableSerializable[LanguageModelInput, AIMessage]:
        """Let a call set fields of the first model, and of fallbacks that share its settings."""
        source = self._stock[0].configurable_fields(**kwargs)
        return GuardedConfigurable(source=source, default=self, wrap=self._with_first)

    def _in_place_of_stock(self, runnable: Any) -> Runnable[LanguageModelInput, Any]:
        replaced = rewrite(runnable, lambda part: self if isinstance(part, Stock) else None)
        # `include_raw` puts the model into a parallel step, whose own batch would use threads.
        replaced = rewrite(replaced, lambda p: derived(p) if type(p) is RunnableParallel else None)
        return cast(Runnable[LanguageModelInput, Any], derived(replaced))

    def get_num_tokens(self, text: str) -> int:
        """Count tokens with a request to Gemini, as the stock model does."""
        return _stock.without_tier(self._stock[0]).get_num_tokens(text)

    async def aclose(self) -> None:
        for model in self._stock:
            await model.aclose()
