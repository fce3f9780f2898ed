"""The checks that Gemini makes on a prompt. A switch of model or endpoint can trip most of them."""

from collections.abc import Iterator, Sequence

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing import _features
from gemini_quota.testing._answer import THINKING_TOKENS
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._errors import bad_request
from gemini_quota.testing._failures import typical_error
from gemini_quota.testing._prompt import Prompt, Turn
from gemini_quota.testing._request import Request
from gemini_quota.testing._settings import Settings, for_model
from gemini_quota.testing._tokens import CONTEXT_WINDOW

_SHORTEST_TIMEOUT = 10
_LONGEST_VERTEX_FLEX_TIMEOUT = 1_800


def check_timeout(request: Request) -> None:
    stated = request.headers.get("x-server-timeout", "")
    if not stated.isdecimal():
        return
    on_vertex_flex = request.vertex and request.served_tier == "flex"
    if on_vertex_flex and int(stated) > _LONGEST_VERTEX_FLEX_TIMEOUT:
        # Google documents this limit, but not the error's words.
        raise bad_request(
            request,
            f"Manually set deadline {stated}s is too long. "
            f"Maximum allowed deadline is {_LONGEST_VERTEX_FLEX_TIMEOUT}s.",
        )
    if int(stated) < _SHORTEST_TIMEOUT:
        raise bad_request(
            request,
            f"Manually set deadline {stated}s is too short. "
            f"Minimum allowed deadline is {_SHORTEST_TIMEOUT}s.",
        )


def check(request: Request, prompt: Prompt, endpoint: Endpoint, settings: Settings) -> None:
    for complaint in _complaints(request.version, prompt, endpoint):
        raise bad_request(request, complaint)
    lacks = for_model(settings.lacks, settings, request) or ()
    _features.check(request, prompt, lacks, strict=settings.strict)
    if request.input_tokens > CONTEXT_WINDOW:
        raise typical_error(request, Kind.CONTEXT_OVERFLOW)


def _complaints(model: str, prompt: Prompt, endpoint: Endpoint) -> Iterator[str]:
    if not (prompt.turns or prompt.continuation):
        yield "* GenerateContentRequest.contents: contents is not specified\n"
    if prompt.cache and (prompt.system or prompt.tools):
        yield (
            "CachedContent can not be used with GenerateContent request setting "
            "system_instruction, tools or tool_config."
        )
    yield from _about_thinking(model, prompt.thinking_level, prompt.thinking_budget)
    # The call that a stored conversation's first turn answers is not in the request.
    if not prompt.previous_interaction:
        yield from _about_tool_order(prompt.turns)
    if not all(endpoint.accepts(s) for turn in prompt.turns for s in turn.signatures):
        yield "Corrupted thought signature."
    if "gemma" in model:
        if any(turn.signatures for turn in prompt.turns):
            yield "Request contains an invalid argument."
    elif not _is_gemini_2(model):
        yield from _about_unsigned_calls(prompt.turns)


def _about_thinking(model: str, level: str | None, budget: int | None) -> Iterator[str]:
    if level and budget is not None:
        yield "You can only set only one of thinking budget and thinking level."
    if level and level not in THINKING_TOKENS:
        yield f"Invalid value at 'generation_config.thinking_config.thinking_level', \"{level}\""
    if level and _is_gemini_2(model):
        yield "Thinking level is not supported for this model."
    if "pro" in model and level == "minimal":
        yield _features.FEATURES["minimal_thinking"].complaint
    if "pro" in model and budget == 0:
        yield "Budget 0 is invalid. This model only works in thinking mode."


def _about_tool_order(turns: Sequence[Turn]) -> Iterator[str]:
    for before, turn in zip([Turn(from_model=True), *turns], turns, strict=False):
        if turn.calls and before.from_model:
            yield (
                "Please ensure that function call turn comes immediately after a user turn "
                "or after a function response turn."
            )
        if turn.results and not before.calls:
            yield (
                "Please ensure that function response turn comes immediately after "
                "a function call turn."
            )
        if len(turn.results) != len(before.calls):
            yield (
                "Please ensure that the number of function response parts is equal to "
                "the number of function call parts of the function call turn."
            )


def _about_unsigned_calls(turns: Sequence[Turn]) -> Iterator[str]:
    for position, turn in reversed(list(enumerate(turns, 1))):
        # Only the active tool loop is checked, and it began with the user's last message.
        if not (turn.from_model or turn.results):
            return
        if turn.calls and not turn.calls_signed:
            yield (
                "Function call is missing a thought_signature in functionCall parts. This is "
                "required for tools to work correctly, and missing thought_signature may lead to "
                "degraded model performance. Additional data, function call "
                f"`default_api:{turn.calls[0].get('name')}` , position {position}."
            )


def _is_gemini_2(model: str) -> bool:
    return model.startswith("gemini-2.")
