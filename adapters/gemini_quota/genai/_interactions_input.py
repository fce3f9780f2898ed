"""Translates the input of an interaction into the guard's turns, and back."""

import json
from base64 import urlsafe_b64encode
from collections.abc import Mapping
from copy import deepcopy
from itertools import groupby
from typing import Any

from gemini_quota._integration import (
    PLACEHOLDER_SIGNATURE,
    Attempt,
    Role,
    Turn,
    estimate,
    media_of,
    rewritten,
)

Json = dict[str, Any]

PLACEHOLDER = urlsafe_b64encode(PLACEHOLDER_SIGNATURE).decode()
_MEDIA = ("image", "audio", "video", "document")


class Input:
    """A request's input as messages. A message is a run of steps that have the same role."""

    def __init__(self, given: str | Json | list[Json]) -> None:
        self._given = given
        items: list[Any] = given if isinstance(given, list) else [given]
        if all(isinstance(item, str) or item.get("type") in ("text", *_MEDIA) for item in items):
            items = [_from_user(*items)]
        self._messages = [list(steps) for _, steps in groupby(items, _role)]

    def turns(self) -> list[Turn]:
        return [_to_turn(steps) for steps in self._messages]

    def for_attempt(self, attempt: Attempt, earlier_turns: int) -> Any:
        """The input to send. `earlier_turns` of the exchange's turns come before this input."""
        if not (attempt.cut or attempt.resign):
            return self._given
        messages = rewritten(
            [[]] * earlier_turns + self._messages,
            attempt.cut,
            attempt.resign,
            with_texts=_with_texts,
            without_thoughts=lambda steps: steps,  # The turns offer no thoughts to leave out.
            resigned=lambda steps: [_resigned(step) for step in steps],
            from_user=lambda text: [_from_user(text)],
        )
        return [step for steps in messages for step in steps]


def _from_user(*items: Any) -> Json:
    blocks = [{"type": "text", "text": item} if isinstance(item, str) else item for item in items]
    return {"type": "user_input", "content": blocks}


def _role(step: Any) -> Role:
    roles: dict[str, Role] = {"user_input": "user", "function_result": "tool"}
    return roles.get(step.get("type"), "model")


def _blocks(step: Json) -> list[Json]:
    """The blocks of a message or of a tool's result. Any other step is one block itself."""
    listed = step.get("content", step.get("result"))
    return listed if isinstance(listed, list) else [step]


def _text_field(block: Json) -> str | None:
    """The field that holds a block's plain text, if it has any."""
    return next((name for name in ("text", "result") if isinstance(block.get(name), str)), None)


def _to_turn(steps: list[Json]) -> Turn:
    texts, media, other_tokens = [], [], 0
    for block in (block for step in steps for block in _blocks(step)):
        if name := _text_field(block):
            texts.append(block[name])
        elif block.get("type") in _MEDIA:
            mime_type = block.get("mime_type", block["type"])
            media.append(media_of(mime_type, data=block.get("data"), uri=block.get("uri")))
        else:
            other_tokens += estimate(json.dumps(block | {"signature": ""}, ensure_ascii=False))
    return Turn(
        _role(steps[0]),
        tuple(texts),
        other_tokens + sum(part.tokens for part in media),
        media=tuple(part.key for part in media),
        calls_tools=any(step.get("type") == "function_call" for step in steps),
        signed=any(step.get("signature") for step in steps),
    )


def _with_texts(steps: list[Json], texts: Mapping[int, str]) -> list[Json]:
    steps = deepcopy(steps)
    places = [
        (each, name) for step in steps for each in _blocks(step) if (name := _text_field(each))
    ]
    for nth, text in texts.items():
        block, name = places[nth]
        block[name] = text
    return steps


def _resigned(step: Json) -> Json:
    return step | {"signature": PLACEHOLDER} if step.get("signature") else step
