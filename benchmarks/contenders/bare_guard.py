"""The guard with no framework and no HTTP, so that nearly all of a call's cost is its own."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing
from typing import Any

# The first refusal would load it otherwise, anew in each forked run.
import google.genai.errors  # noqa: F401

from benchmarks.contenders import Client
from gemini_quota import QuotaGuard
from gemini_quota import _integration as door
from gemini_quota._integration import Attempt, Project, Reading, Route, Streaming, Turn, Unary
from gemini_quota._runtime.clock import Bell
from gemini_quota.testing import FakeGemini
from gemini_quota.testing._direct import play

Answer = dict[str, Any]


class _Direct(Unary[Answer], Streaming[Answer]):
    """Asks a simulator without a socket."""

    def __init__(self, gemini: FakeGemini, routes: list[Route], prompt: str) -> None:
        self.routes, self.turns = routes, [Turn("user", (prompt,))]
        self._gemini, self._clock, self._prompt = gemini, gemini._gate.clock, prompt

    def send(self, attempt: Attempt) -> Answer:
        [answer] = self.open(attempt, stream=False)
        return answer

    async def asend(self, attempt: Attempt) -> Answer:
        [answer] = [answer async for answer in self.aopen(attempt, stream=False)]
        return answer

    def open(self, attempt: Attempt, stream: bool = True) -> Generator[Answer, None, None]:
        with closing(self._play(attempt, stream)) as steps:
            for step in steps:
                if isinstance(step, dict):
                    yield step
                else:
                    self._clock.sleep(step, Bell())

    async def aopen(self, attempt: Attempt, stream: bool = True) -> AsyncGenerator[Answer, None]:
        # As over a socket, other callers get to send before even an instant refusal is back.
        await asyncio.sleep(0)
        with closing(self._play(attempt, stream)) as steps:
            for step in steps:
                if isinstance(step, dict):
                    yield step
                else:
                    await self._clock.asleep(step, Bell())

    def read(self, answer: Answer) -> Reading:
        usage, reason = answer["usageMetadata"], answer["candidates"][0].get("finishReason")
        prompt = usage["promptTokenCount"]
        return Reading(
            text=_text(answer),
            has_content=bool(_text(answer)),
            finished=reason is not None,
            cut_short=reason == "MAX_TOKENS",
            usage=door.Usage(prompt, usage["totalTokenCount"] - prompt),
            version=answer["modelVersion"],
        )

    def _play(self, attempt: Attempt, stream: bool) -> Any:
        level, budget = attempt.thinking or (None, None)
        text = attempt.cut.texts.get((0, 0), self._prompt) if attempt.cut else self._prompt
        body = {
            "contents": [{"role": "user", "parts": [{"text": text}]}],
            "generation_config": {
                "thinking_config": {"thinking_level": level, "thinking_budget": budget},
                "max_output_tokens": attempt.max_output,
            },
        }
        model = self.routes[attempt.index].name
        return play(self._gemini, model, body, stream=stream, timeout=attempt.timeout)


class _Canned(Unary[str]):
    def __init__(self, routes: list[Route], prompt: str, on_send: Callable[[], None]) -> None:
        self.routes, self.turns, self._on_send = routes, [Turn("user", (prompt,))], on_send

    def send(self, attempt: Attempt) -> str:
        self._on_send()
        return "An answer."

    async def asend(self, attempt: Attempt) -> str:
        return self.send(attempt)


def build(
    models: list[str],
    guard: QuotaGuard | None = None,
    gemini: FakeGemini | None = None,
    on_send: Callable[[], None] = lambda: None,
) -> Client:
    """Without a simulator, every request is answered at once."""
    guard = guard or QuotaGuard()
    account = Project("endpoint", gemini.api_key if gemini else "credential")
    routes = [Route(model, account) for model in models]
    if gemini is None:
        return Client(
            lambda prompt: door.run(guard, _Canned(routes, prompt, on_send)),
            lambda prompt: door.arun(guard, _Canned(routes, prompt, on_send)),
            str,
            as_tenant=lambda name: guard.options(tenant=name),
        )
    return Client(
        lambda prompt: door.run(guard, _Direct(gemini, routes, prompt)),
        lambda prompt: door.arun(guard, _Direct(gemini, routes, prompt)),
        _text,
        lambda prompt: door.astream(guard, _Direct(gemini, routes, prompt)),
        lambda name: guard.options(tenant=name),
    )


def _text(answer: Answer) -> str:
    return "".join(part["text"] for part in answer["candidates"][0]["content"].get("parts", ()))
