"""A client whose requests go through the wire, and what a framework's cache asks of it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from google.genai import Client

from gemini_quota._call.effects import Steps
from gemini_quota._sdk import seam
from gemini_quota._sdk.request import Request
from gemini_quota._wire.answer import Answer
from gemini_quota._wire.interactions import origin_of
from gemini_quota._wire.invocation import Invocation
from gemini_quota._wire.part import Part
from gemini_quota._wire.texts import Texts


class _Interceptor(NamedTuple):
    clients: Sequence[Client]
    invocation_for: Callable[[str, str], Invocation]

    def answer(self, model: str, api: str) -> tuple[Answer, str]:
        invocation = self.invocation_for(model, api)
        return invocation.unparsed or Answer(invocation), invocation.models[0].route.model

    def texts(self, model: str, contents: Any, config: Any) -> Texts:
        return Texts(self.invocation_for(model, "embeddings"), contents, config)

    def owner_of(self, interaction: str) -> Client:
        project = (origin := origin_of(interaction)) and origin.route.project
        return next((c for c in self.clients if seam.project_of(c) == project), self.clients[0])


def guarded(clients: Sequence[Client], invocation_for: Callable[[str, str], Invocation]) -> Client:
    """A client like the first of these. Each call's model and API are turned into an invocation."""
    return seam.guarded(clients[0], _Interceptor(clients, invocation_for))


def client_for(invocation: Invocation) -> Client:
    """The client with which a stock model of an invocation makes its requests."""
    models = invocation.models[invocation.parser :]
    return guarded([model.client for model in models], lambda *_: invocation)


def servable(invocation: Invocation, request: Request) -> Steps[range]:
    """The models whose cached answers will do: the one that would answer now, or better."""
    call = Part(invocation, request, (), {}, in_task=False).call()  # It sends nothing.
    return range((yield from call.destination()) + 1)
