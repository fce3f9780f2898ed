"""Features that some models lack, and Gemini's error for a request that uses one."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing._errors import api_error, bad_request
from gemini_quota.testing._prompt import Prompt
from gemini_quota.testing._request import Request
from gemini_quota.testing._violations import EXCEEDED, HELP


class Feature(NamedTuple):
    used: Callable[[Prompt], object]
    complaint: str
    lacking: str | None = None
    """A pattern for the names of the models that really lack it."""


FEATURES = {
    "minimal_thinking": Feature(
        lambda prompt: prompt.thinking_level == "minimal",
        "Thinking level MINIMAL is not supported for this model. "
        "Please retry with other thinking level.",
        r"gemini-(4|3\.[78]-flash|flash-latest)",
    ),
    "prefill": Feature(
        lambda prompt: prompt.turns and prompt.turns[-1].from_model,
        "Requests ending with a model turn are not supported.",
        r"gemini-(4|3\.[678]-flash|3\.5-flash-lite|flash(-lite)?-latest)",
    ),
    "image_output": Feature(
        lambda prompt: "image" in prompt.modalities,
        "Model does not support the requested response modalities: image",
        r"(?!.*(image|banana))",
    ),
    "audio_output": Feature(
        lambda prompt: "audio" in prompt.modalities,
        "Model does not support the requested response modalities: audio",
        r"(?!.*(tts|audio|live))",
    ),
    "include_thoughts": Feature(
        lambda prompt: prompt.wants_thoughts,
        "Unable to submit request because Thinking_config.include_thoughts is only enabled when "
        "thinking is enabled.",
    ),
    "tools_with_json": Feature(
        lambda prompt: prompt.tools and prompt.wants_json,
        "Function calling with a response mime type: 'application/json' is unsupported",
        r"gemini-2\.",
    ),
    "thinking_off": Feature(
        lambda prompt: prompt.thinking_budget == 0, "Request contains an invalid argument."
    ),
    "search": Feature(lambda prompt: prompt.searches, EXCEEDED),
}


def check(request: Request, prompt: Prompt, lacks: Collection[str], *, strict: bool) -> None:
    for name, feature in FEATURES.items():
        really_lacks = strict and feature.lacking and re.match(feature.lacking, request.version)
        if (name in lacks or really_lacks) and feature.used(prompt):
            if name == "search":
                # The free tier has no quota for it, and the error does not say which quota.
                raise api_error(request, Kind.UNKNOWN_429, 429, feature.complaint, details=[HELP])
            raise bad_request(request, feature.complaint)
