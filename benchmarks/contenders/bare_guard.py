"""The guard with no framework and no HTTP, so that nearly all of a call's cost is its own."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import aclosing, closing
from typing import Any

from msgspec.structs import replace

from benchmarks.contenders import Client
from benchmarks.direct import play
from gemini_quota import QuotaGuard
from gemini_quota._runtime.clock import WALL_CLOCK, Bell
from gemini_quota._sdk.request import Reply, Request
from gemini_quota._values.route import Project, Route
from gemini_quota._wire import answer as wire
from gemini_quota._wire.invocation import Invocation, Model
from gemini_quota.testing import FakeGemini

Answer = dict[str, Any]

_CANNED = {"candidates": [{"content": {"parts": [{"text": "An answer."}]}, "finishReason": "STOP"}]}


class _Direct:
    """A sender that asks a simulator without a socket. Without one, it answers at once."""

    def __init__(self, gemini: FakeGemini | None, on_send: Callable[[], None]) -> None:
        self._gemini, self._on_send = gemini, on_send
        self._clock = gemini._gate.clock if gemini else WALL_CLOCK

    def open(self, request: Request) -> Generator[Reply, None, None]:
        with closing(self._play(request)) as steps:
            for step in steps:
                if isinstance(step, dict):
                    yield Reply(json.dumps(step), {})
                else:
                    self._clock.sleep(step, Bell())

    async def aopen(self, request: Request) -> AsyncGenerator[Reply, None]:
        if self._gemini:
            # As over a socket, other callers get to send before even an instant refusal is back.
            await asyncio.sleep(0)
        with closing(self._play(request)) as steps:
            for step in steps:
                if isinstance(step, dict):
                    yield Reply(json.dumps(step), {})
                else:
                    await self._clock.asleep(step, Bell())

    def _play(self, request: Request) -> Iterator[Any]:
        self._on_send()
        if not self._gemini:
            yield _CANNED
            return
        terms: Any = {"stream": request.streams, "timeout": request.timeout}
        yield from play(self._gemini, request.path, request.body, **terms)


def build(
    models: list[str],
    guard: QuotaGuard | None = None,
    gemini: FakeGemini | None = None,
    on_send: Callable[[], None] = lambda: None,
) -> Client:
    guard, sender = guard or QuotaGuard(), _Direct(gemini, on_send)
    project = Project("endpoint", gemini.api_key if gemini else "credential")
    chain = [Model(None, Route(name, project)) for name in models]

    def asking(prompt: str, *, streams: bool = False) -> tuple[wire.Answer, Request]:
        request = Request(
            api="generate_content",
            client=None,
            project=project,
            path=models[0],
            body={"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
            streams=streams,
            http=sender,
            rebuild=lambda _, name: replace(request, path=name),
        )
        return wire.Answer(Invocation(guard, chain)), request

    def call(prompt: str) -> Answer:
        return json.loads(wire.Answer.whole(*asking(prompt)).body)

    async def acall(prompt: str) -> Answer:
        return json.loads((await wire.Answer.awhole(*asking(prompt))).body)

    async def astream(prompt: str) -> AsyncGenerator[Answer, None]:
        async with aclosing(wire.Answer.astream(*asking(prompt, streams=True))) as replies:
            async for reply in replies:
                yield json.loads(reply.body)

    return Client(call, acall, _text, astream, lambda name: guard.options(tenant=name))


def _text(answer: Answer) -> str:
    return "".join(part["text"] for part in answer["candidates"][0]["content"].get("parts", ()))
