"""Gemini's models for LlamaIndex, behind a guard."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from llama_index.core.base.llms.generic_utils import astream_chat_to_completion_decorator
from llama_index.core.base.llms.types import ChatMessage, CompletionResponseAsyncGen, LLMMetadata
from llama_index.core.llms.callbacks import llm_completion_callback
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.prompts import PromptTemplate
from llama_index.core.storage.kvstore.types import BaseKVStore
from llama_index.core.types import PydanticProgramMode
from llama_index.llms.gemini_quota import _calls, _stock
from llama_index.llms.gemini_quota._pickling import PickledAsArguments
from llama_index.llms.gemini_quota._private import prepare_chat_with_tools
from llama_index.llms.gemini_quota._requests import Chat, Prediction
from llama_index.llms.gemini_quota._stock import Stock
from llama_index.llms.gemini_quota._structured import ReportingStructuredLLM
from pydantic import Field, PrivateAttr, field_serializer, model_serializer

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    adopt,
    check_model,
    check_settings,
    chosen_guard,
    chosen_models,
    keeping_blocks,
)

Keywords = dict[str, Any] | None
Messages = Sequence[ChatMessage]
AnyChat = TypeVar("AnyChat", bound=Chat)

# A configured model's rate limiter stays with it, and counts each of its requests.
_INHERITED = set(FunctionCallingLLM.model_fields) - {"rate_limiter"}
_STOCK_SETTINGS = set(Stock.model_fields) - set(FunctionCallingLLM.model_fields) | {"max_tokens"}


class QuotaAwareLLM(PickledAsArguments, FunctionCallingLLM):
    """Gemini's models, in order of preference, behind one `QuotaGuard`.

    Args:
        models: Names, or configured `GoogleGenAI` models, which are left unchanged.
            A name may end in a service tier, `@flex` or `@priority`.
            By default Pro, Flash and Flash-Lite.
        model: One name or model, for `models=[model]`.
        guard: By default `QuotaGuard()`.
        cache: One of LlamaIndex's key-value stores, in which to keep whole answers.
        **kwargs: LlamaIndex's own options, such as `system_prompt`, and the keywords of
            `GoogleGenAI`, for the models that are given by name.
    """

    models: list[Any]
    guard: QuotaGuard = Field(exclude=True)
    cache: BaseKVStore | None = Field(default=None, exclude=True)

    _stock: list[Stock] = PrivateAttr()
    _settings: dict[str, Any] = PrivateAttr()
    _assigned: dict[str, Any] = PrivateAttr(default_factory=dict)
    _reports: list[dict[str, Any]] | None = None
    """Set on the copy that serves one turn of `as_structured_llm`."""

    if TYPE_CHECKING:
        # The stock model's other settings are there too, untyped.
        model: str = ""
        temperature: float | None = None
        max_tokens: int | None = None

    def __init__(
        self,
        model: str | Stock | None = None,
        *,
        models: Sequence[str | Stock] | None = None,
        guard: QuotaGuard | None = None,
        cache: BaseKVStore | None = None,
        **kwargs: Any,
    ) -> None:
        entries = chosen_models(model, models, Stock)
        own = {name: kwargs.pop(name) for name in type(self).model_fields if name in kwargs}
        check_settings(kwargs, entries)
        guard = chosen_guard(guard)
        if not isinstance(cache, BaseKVStore | None):
            raise TypeError(
                "cache must be a key-value store of LlamaIndex's, such as SimpleKVStore(); "
                f"got a {type(cache).__name__}."
            )
        stock = [_stock.build(entry, kwargs) for entry in entries]
        configured = [entry for entry in entries if not isinstance(entry, str)] or stock
        inherited = {name: getattr(configured[0], name) for name in _INHERITED}
        inherited["callback_manager"] = _stock.shared_callbacks(configured)
        super().__init__(**(inherited | own | {"models": entries, "guard": guard, "cache": cache}))
        self._stock, self._settings = stock, kwargs
        adopt(guard, list(map(_stock.entry, stock)))

    @classmethod
    def class_name(cls) -> str:
        return "QuotaAwareLLM"

    @property
    def metadata(self) -> LLMMetadata:
        """It stays the same under a spend limit, since a smaller window would mean more calls."""
        return _stock.shared_metadata(self._stock, self.guard)

    # Chat and completion. The stock model's public methods run the callbacks, and then call ours.

    chat, achat = Stock.chat, Stock.achat
    stream_chat, astream_chat = Stock.stream_chat, Stock.astream_chat
    complete, acomplete, stream_complete = Stock.complete, Stock.acomplete, Stock.stream_complete

    @llm_completion_callback()
    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        """The stock method would also run the callbacks of a chat."""
        return await astream_chat_to_completion_decorator(self._astream_chat)(prompt, **kwargs)

    def _chat(self, messages: Messages, **kwargs: Any) -> Any:
        return _calls.run(self._begin(Chat, messages, kwargs))

    async def _achat(self, messages: Messages, **kwargs: Any) -> Any:
        return await _calls.arun(self._begin(Chat, messages, kwargs))

    def _stream_chat(self, messages: Messages, **kwargs: Any) -> Any:
        return _calls.stream(self._begin(Chat, messages, kwargs))

    async def _astream_chat(self, messages: Messages, **kwargs: Any) -> Any:
        return _calls.astream(self._begin(Chat, messages, kwargs))

    def _begin(self, kind: type[AnyChat], messages: Messages, kwargs: Keywords) -> AnyChat:
        return kind(self.guard, self._stock, messages, kwargs or {}, self.cache, self._reports)

    # Tools

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[Any],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        **kwargs: Any,
    ) -> dict[str, Any]:
        # The stock model appends to the history that it is given.
        history = list(chat_history or ())
        options = (verbose, allow_parallel_tool_calls, tool_required)
        first = self._stock[0]
        return dict(prepare_chat_with_tools(first, tools, user_msg, history, *options, **kwargs))

    def get_tool_calls_from_response(self, *args: Any, **kwargs: Any) -> list[ToolSelection]:
        return list(self._stock[0].get_tool_calls_from_response(*args, **kwargs))

    # Structured output. LlamaIndex's other modes are programs that call the methods above.
    # Its stream for `function` mode cannot find Gemini's tool calls, and yields empty objects.
    # Gemini sends a tool call in one piece, so ours is the whole object as a single chunk.

    def structured_predict(
        self, output_cls: type, prompt: PromptTemplate, llm_kwargs: Keywords = None, **args: Any
    ) -> Any:
        if prediction := self._prediction(output_cls, prompt, llm_kwargs, args):
            return _calls.run(prediction)
        return super().structured_predict(output_cls, prompt, llm_kwargs, **args)

    async def astructured_predict(
        self, output_cls: type, prompt: PromptTemplate, llm_kwargs: Keywords = None, **args: Any
    ) -> Any:
        if prediction := self._prediction(output_cls, prompt, llm_kwargs, args):
            return await _calls.arun(prediction)
        return await super().astructured_predict(output_cls, prompt, llm_kwargs, **args)

    def stream_structured_predict(
        self, output_cls: type, prompt: PromptTemplate, llm_kwargs: Keywords = None, **args: Any
    ) -> Any:
        if prediction := self._prediction(output_cls, prompt, llm_kwargs, args):
            return _calls.stream(prediction)
        if self.pydantic_program_mode == PydanticProgramMode.FUNCTION:
            return _only(super().structured_predict(output_cls, prompt, llm_kwargs, **args))
        outputs = super().stream_structured_predict(output_cls, prompt, llm_kwargs, **args)
        return keeping_blocks(outputs)

    async def astream_structured_predict(
        self, output_cls: type, prompt: PromptTemplate, llm_kwargs: Keywords = None, **args: Any
    ) -> Any:
        if prediction := self._prediction(output_cls, prompt, llm_kwargs, args):
            return _calls.astream(prediction)
        if self.pydantic_program_mode == PydanticProgramMode.FUNCTION:
            return _aonly(await super().astructured_predict(output_cls, prompt, llm_kwargs, **args))
        outputs = await super().astream_structured_predict(output_cls, prompt, llm_kwargs, **args)
        return keeping_blocks(outputs)

    def _prediction(
        self, output_cls: type, prompt: PromptTemplate, llm_kwargs: Keywords, args: dict[str, Any]
    ) -> Prediction | None:
        if self.pydantic_program_mode != PydanticProgramMode.DEFAULT:
            return None
        asked = self._begin(Prediction, prompt.format_messages(**args), llm_kwargs)
        asked.output_cls = output_cls
        return asked

    def as_structured_llm(self, output_cls: type, **kwargs: Any) -> StructuredLLM:
        return ReportingStructuredLLM(llm=self, output_cls=output_cls, **kwargs)

    # Dumps and pickles

    @field_serializer("models")
    def _names(self, _: object) -> list[str]:
        return [model.model for model in self._stock]

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: Any, info: Any) -> dict[str, Any]:
        """Adds the first model's settings, since an ingestion cache is keyed on the dump."""
        settings = self._stock[0].model_dump(mode=info.mode, include=_STOCK_SETTINGS - {"model"})
        return {**settings, **handler(self), "class_name": self.class_name()}

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return [("models", self._names(None))]

    def _arguments(self) -> Mapping[str, Any]:
        # Pickling a stock model deletes from it what cannot be pickled, so we pass copies.
        models = [entry if isinstance(entry, str) else entry.model_copy() for entry in self.models]
        return {**self._settings, "models": models}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "assigned": self._assigned}

    def __setstate__(self, state: dict[str, Any]) -> None:
        assigned = state.pop("assigned")
        super().__setstate__(state)
        self._assign(assigned)

    # The stock model's settings

    def __getattr__(self, name: str) -> Any:
        """Settings such as `model` and `temperature` read as the first model's."""
        if name in _STOCK_SETTINGS:
            return _stock.setting(self._stock[0], name)
        return super().__getattr__(name)  # type: ignore[misc]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STOCK_SETTINGS or name == "models":
            self._assign({name: value})
        else:
            super().__setattr__(name, value)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A stock setting in `update` goes to every model, and `model` replaces the first."""
        own = dict(update or {})
        settings = {name: own.pop(name) for name in {*_STOCK_SETTINGS, "models"} & own.keys()}
        copy = super().model_copy(update=own, deep=deep)
        copy._assign(settings)
        return copy

    def _assign(self, settings: Mapping[str, Any]) -> None:
        if "models" in settings:
            raise TypeError("For other models, make another QuotaAwareLLM(models=[…]).")
        if "model" in settings:
            check_model(settings["model"], str)
        shared = {name: value for name, value in settings.items() if name != "model"}
        first, *rest = self._stock
        rest = [_stock.with_settings(model, shared) for model in rest]
        self._stock = [_stock.with_settings(first, settings), *rest]
        self._assigned = {**self._assigned, **settings}


def _only(output: Any) -> Iterator[Any]:
    yield output


async def _aonly(output: Any) -> AsyncIterator[Any]:
    yield output
