"""The text model `GoogleGenerativeAI`, which is a thin layer over a chat model."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Self

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.messages import HumanMessage
from langchain_core.outputs import GenerationChunk, LLMResult
from langchain_core.runnables import Runnable
from langchain_google_genai import GoogleGenerativeAI

from langchain_gemini_quota._cache import caching_by_model
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._derived import PassesGuardOn


class _RunPerPrompt:
    """LangChain's batch of prompts would send them all in the first one's run, as its tenant."""

    if not TYPE_CHECKING:
        batch, abatch = Runnable.batch, Runnable.abatch


class GuardedTextModel(PassesGuardOn, _RunPerPrompt, GoogleGenerativeAI):
    def __init__(self, *, client: ModelChain, **fields: Any) -> None:
        """`configurable_fields` calls this, to build a model from the fields of the old one."""
        super().__init__(**fields)
        self.client = client._with_first(self.client)

    @classmethod
    def of(cls, model: GoogleGenerativeAI, chat: ModelChain) -> "GuardedTextModel":
        # Validation would build a stock client again.
        fields = {name: getattr(model, name) for name in cls.model_fields} | {"client": chat}
        return cls.model_construct(model.model_fields_set, **fields)

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {**super()._identifying_params, "models": self.client._names()}

    def generate(
        self, prompts: list[str], stop: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> LLMResult:
        return GoogleGenerativeAI.generate(self._with_cache(stop), prompts, stop, *args, **kwargs)

    async def agenerate(
        self, prompts: list[str], stop: list[str] | None = None, *args: Any, **kwargs: Any
    ) -> LLMResult:
        model = self._with_cache(stop)
        return await GoogleGenerativeAI.agenerate(model, prompts, stop, *args, **kwargs)

    def _with_cache(self, stop: list[str] | None) -> Self:
        chain = self.client
        return caching_by_model(
            self,
            lambda prompt: chain._begin([HumanMessage(prompt)], stop, None, {}),
            lambda: chain._fallback_keys(stop, {}),
        )

    def _stream(
        self,
        prompt: str,
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[GenerationChunk]:
        # The stock method would report each token twice, once from each layer.
        call = self.client._begin([HumanMessage(prompt)], stop, run_manager, kwargs)
        with closing(call.stream()) as chunks:
            for each in chunks:
                chunk = GenerationChunk(text=each.message.text)
                if run_manager:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk
