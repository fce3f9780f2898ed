"""One call to a chain of stock chat models."""

import re
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Any

from langchain_core.callbacks import BaseRunManager
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_google_genai.chat_models import GoogleAPIError
from msgspec.structs import replace

from gemini_quota._integration import (
    REPORT_KEY,
    SIGNED_AT_KEY,
    Attempt,
    CallType,
    Demands,
    Reading,
    Streaming,
    T,
    Unary,
    Usage,
    ending,
    estimate,
    one_request,
    refuse_batch,
    size,
    tapped,
)
from langchain_gemini_quota import _messages, _private, _stock
from langchain_gemini_quota._chain import ModelChain
from langchain_gemini_quota._error import GoogleQuotaError
from langchain_gemini_quota._run import InRun

_FAILED = re.compile(r"Interaction .* failed: \[(?P<code>\w+)\]")
_IMAGES = ("image", "image_url")


class _NoChunksError(ValueError):
    """A stream had no chunks. LangChain also raises a `ValueError` for that."""

    def __str__(self) -> str:
        return "No generation chunks were returned: Gemini's stream was empty."


class _Chat(InRun[T]):
    error = GoogleQuotaError
    _text_tokens: int
    _has_images: bool

    def __init__(
        self,
        chain: ModelChain,
        messages: Sequence[BaseMessage],
        stop: list[str] | None,
        kwargs: dict[str, Any],
        run: BaseRunManager | None = None,
    ) -> None:
        self.run = run
        kwargs = _stock.with_code_execution(kwargs | {"stop": stop})
        models = list(chain._stock)
        if name := kwargs.pop("model", None):
            # Left in the keywords, it would send every fallback's request to this model too.
            models[0] = _stock.renamed(models[0], name)
        self._models, self._messages, self._kwargs = models, messages, kwargs
        self.has_fallback, self.home = chain._has_fallback, chain._home
        configs = [_stock.config_of(model, kwargs) for model in models]
        self.routes = [
            _stock.route_for(model, config) for model, config in zip(models, configs, strict=True)
        ]
        self.replayable = not any(_private.uses_interactions(model, kwargs) for model in models)
        self.turns = _messages.to_turns(messages)
        self.demands = Demands(configs[0], all_settings={"call": kwargs, "model": vars(models[0])})

    def read_error(self, error: Exception) -> Reading | None:
        """The stock model turns an interaction that failed into a 500, and quotes its code."""
        if isinstance(error, GoogleAPIError) and (failed := _FAILED.match(error.message or "")):
            reading = Reading(**ending(failed["code"].upper(), has_content=False))
            return reading if reading.fault else None
        return None

    def _read(self, generation: ChatGeneration) -> Reading:
        """Reads an interaction. LangChain keeps only its totals, so their parts are estimated."""
        reading, message = _messages.read(generation), generation.message
        self._text_tokens += estimate(reading.text)
        self._has_images |= any(
            isinstance(block, dict) and block.get("type") in _IMAGES for block in message.content
        )
        if not (usage := reading.usage).input_tokens:
            return reading
        stated: Any = getattr(message, "usage_metadata", None)
        shown = usage.output_tokens - stated.get("output_token_details", {}).get("reasoning", 0)
        images = max(0, shown - self._text_tokens) if self._has_images else 0
        prompt = size(self.turns) + estimate(self.demands.declarations) + usage.cached_tokens
        read = max(0, usage.input_tokens - prompt) if self.routes[0].tools else 0
        parts = Usage(-read, tool_tokens=read, output_image_tokens=images)
        return replace(reading, usage=usage + parts + self.media)

    def _begin(self, attempt: Attempt, call_type: CallType, *, sync: bool) -> Any:
        self._text_tokens, self._has_images = 0, False
        model = self._models[attempt.index]
        interactions = _private.uses_interactions(model, self._kwargs)
        if interactions:
            refuse_batch(model.model, "with the Interactions API")
        messages = _messages.for_attempt(self._messages, attempt, interactions=interactions)
        kwargs = _stock.keywords(model, self._kwargs, attempt)
        kwargs["http_options"] = one_request(model.client, kwargs, attempt.timeout, call_type)
        client = model.client if interactions else tapped(model.client, attempt)
        # These options take the place of the model's own retries and timeout.
        model = model.model_copy(update={"client": client, "max_retries": None, "timeout": None})
        return _private.sender(_stock.without_tier(model), call_type, sync=sync)(messages, **kwargs)

    def _annotate(
        self, generation: ChatGeneration, report: dict[str, Any], signed_at: str | None
    ) -> None:
        """LangChain copies a generation's info into its message's `response_metadata`."""
        generation.generation_info = (generation.generation_info or {}) | {REPORT_KEY: report}
        if signed_at:
            generation.generation_info[SIGNED_AT_KEY] = signed_at
        self.name_in_traces(report["model"])

    # The stock methods that we call do not ask the model's rate limiter, so we do.

    def _call(self, attempt: Attempt, call_type: CallType) -> Any:
        if (limiter := self._models[attempt.index].rate_limiter) and not attempt.is_replay:
            limiter.acquire()
        return self._begin(attempt, call_type, sync=True)

    async def _acall(self, attempt: Attempt, call_type: CallType) -> Any:
        if (limiter := self._models[attempt.index].rate_limiter) and not attempt.is_replay:
            await limiter.aacquire()
        return self._begin(attempt, call_type, sync=False)


class ChatCall(_Chat[ChatResult], Unary[ChatResult]):
    def send(self, attempt: Attempt) -> Any:
        return self._call(attempt, "unary")

    async def asend(self, attempt: Attempt) -> Any:
        return await (await self._acall(attempt, "unary"))

    def read(self, answer: ChatResult) -> Reading:
        return self._read(answer.generations[0])

    def annotate(
        self, answer: ChatResult, report: dict[str, Any], signed_at: str | None
    ) -> ChatResult:
        for generation in answer.generations:
            self._annotate(generation, report, signed_at)
        return answer


class ChatStream(_Chat[ChatGenerationChunk], Streaming[ChatGenerationChunk]):
    usage_adds_up = True

    def open(self, attempt: Attempt) -> Generator[ChatGenerationChunk, None, None]:
        chunk = None
        with closing(self._call(attempt, "stream")) as chunks:
            for chunk in chunks:
                yield chunk
        if chunk is None:
            raise _NoChunksError

    async def aopen(self, attempt: Attempt) -> AsyncGenerator[ChatGenerationChunk, None]:
        chunk = None
        async with aclosing(await self._acall(attempt, "async_stream")) as chunks:
            async for chunk in chunks:
                yield chunk
        if chunk is None:
            raise _NoChunksError

    def read_error(self, error: Exception) -> Reading | None:
        if isinstance(error, _NoChunksError):
            return Reading(finished=True, fault="empty")
        return super().read_error(error)

    def read(self, answer: ChatGenerationChunk) -> Reading:
        return self._read(answer)

    def annotate(
        self, answer: ChatGenerationChunk, report: dict[str, Any], signed_at: str | None
    ) -> ChatGenerationChunk:
        self._annotate(answer, report, signed_at)
        return answer
