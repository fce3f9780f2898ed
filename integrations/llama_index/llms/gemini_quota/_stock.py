"""What we need to know about `GoogleGenAI`: how to build one, and its settings."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from google.genai.types import GenerateContentConfig
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import LLMMetadata
from llama_index.core.types import PydanticProgramMode
from llama_index.llms.gemini_quota._construct import construct
from llama_index.llms.gemini_quota._private import (
    client_of,
    generation_config,
    set_generation_config,
)
from llama_index.llms.google_genai import GoogleGenAI

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    Model,
    context_window,
    declared_tokens,
    interruptible,
    plain_name,
    running_loop,
)

Stock = GoogleGenAI
Config = dict[str, Any]

# Asking the API would let one retired name fail a chain at start-up. Gemini's text models
# have these limits; for any other, pass context_window and max_tokens.
_OUTPUT_TOKENS = 65_536
_WINDOW = 1_048_576 + _OUTPUT_TOKENS

# The share of a declared `tpm` that one prompt may fill. LlamaIndex's count can be half Gemini's.
_SHARE_OF_A_MINUTE = 0.5

# The stock models stay in the default mode. The wrapper runs the other modes itself.
_NATIVE = PydanticProgramMode.DEFAULT

# The stock model copies these into its generation settings when it is made, and never again.
_IN_CONFIG = {
    "temperature": "temperature",
    "max_tokens": "max_output_tokens",
    "cached_content": "cached_content",
}


def build(entry: str | Stock, settings: Mapping[str, Any]) -> Stock:
    """A stock model that makes no request now, and never retries."""
    if not isinstance(entry, str):
        return entry.model_copy(update={"max_retries": 0, "pydantic_program_mode": _NATIVE})
    window = settings.get("context_window") or _WINDOW
    output = settings.get("max_tokens") or min(_OUTPUT_TOKENS, window // 4)
    config = settings.get("generation_config")
    ours = {
        "context_window": window,
        "max_tokens": output,
        "max_retries": 0,
        "generation_config": config and GenerateContentConfig.model_validate(config),
    }
    model = construct(Stock, plain_name(entry), {**settings, **ours})
    model.model = entry
    own = generation_config(model)
    if not config:
        own["max_output_tokens"] = None
    # Given a generation_config, the stock model drops these keywords.
    for keyword, field in _IN_CONFIG.items():
        if own[field] is None:
            own[field] = settings.get(keyword)
    return model


def with_settings(model: Stock, settings: Mapping[str, Any]) -> Stock:
    """A copy whose requests have these settings. It still never retries."""
    fields = settings.keys() & Stock.model_fields.keys() - {"max_retries"}
    changed = model.model_copy(update={name: settings[name] for name in fields})
    config = dict(generation_config(model) or {})
    config |= {field: settings[name] for name, field in _IN_CONFIG.items() if name in settings}
    if "built_in_tool" in settings:
        config["tools"] = [tool] if (tool := settings["built_in_tool"]) else None
    set_generation_config(changed, config, settings.get("max_tokens"))
    return changed


def setting(model: Stock, name: str) -> Any:
    """A setting's value as it is sent, so that assigning it back changes nothing."""
    if name in _IN_CONFIG:
        return (generation_config(model) or {}).get(_IN_CONFIG[name])
    return plain_name(model.model) if name == "model" else getattr(model, name)


def entry(model: Stock) -> Model:
    """The model as an entry of the wire's chain. The methods that we call skip its limiter."""
    limiter = model.rate_limiter and (model.rate_limiter.acquire, model.rate_limiter.async_acquire)
    return Model.named(client_of(model), model.model, limiter)


def outside_loop(function: Callable[[], Any]) -> Any:
    """The stock model's sync methods call `asyncio.run`, which fails in a running loop."""
    return interruptible(function) if running_loop() else function()


def shared_callbacks(models: Sequence[Stock]) -> CallbackManager:
    """The first model's manager, or a copy with the other models' handlers too."""
    manager = models[0].callback_manager
    handlers = {id(each): each for model in models for each in model.callback_manager.handlers}
    if len(handlers) > len(manager.handlers):
        manager = copy.copy(manager)
        manager.set_handlers(list(handlers.values()))
    return manager


def shared_metadata(models: Sequence[Stock], guard: QuotaGuard) -> LLMMetadata:
    """Limits within which a prompt fits every model."""
    each = [model.metadata for model in models]
    rooms = (_room(model, metadata, guard) for model, metadata in zip(models, each, strict=True))
    prompt, output = map(min, zip(*rooms, strict=True))
    return LLMMetadata(
        context_window=prompt + output,
        num_output=output,
        model_name=plain_name(each[0].model_name),
        is_chat_model=True,
        is_function_calling_model=all(metadata.is_function_calling_model for metadata in each),
    )


def _room(model: Stock, metadata: LLMMetadata, guard: QuotaGuard) -> tuple[int, int]:
    """The tokens that a model has room for in its prompt, and in its output."""
    window, output = metadata.context_window, metadata.num_output
    # The stock model adds the two limits, also where input and output share one window.
    # An alias keeps what the stock model says of it.
    is_sum = model.context_window in (None, _WINDOW) and "-latest" not in model.model
    if is_sum and (held := context_window(model.model)) < window:
        window, output = held, min(output, held // 4)
    a_minute = declared_tokens(guard, model.model)
    if a_minute and (prompt := int(a_minute * _SHARE_OF_A_MINUTE)) < window - output:
        # Chat memory takes its size from the whole window, so that must be mostly prompt.
        return prompt, min(output, prompt // 4)
    return window - output, output


def config_of(model: Stock, kwargs: Mapping[str, Any]) -> Config:
    """The model's generation settings, with those of the call."""
    config = kwargs.get("generation_config") or {}
    overrides = config if isinstance(config, dict) else config.model_dump(exclude_unset=True)
    return {**(generation_config(model) or {}), **overrides}


def with_tools(config: Config, kwargs: Mapping[str, Any]) -> Config:
    """Adds the tools in a chat's keywords to the settings, as the stock model will."""
    if not (tools := kwargs.get("tools")):
        return config
    return {
        **config,
        "tools": config.get("tools") or (tools if isinstance(tools, list) else [tools]),
        "tool_config": config.get("tool_config") or kwargs.get("tool_config"),
    }
