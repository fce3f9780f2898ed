"""What an integration gives the wire: its guard, its models, and what only its framework knows."""

from base64 import urlsafe_b64encode
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast
from weakref import WeakSet

from google.genai import Client
from msgspec import Struct

from gemini_quota._call.drive import adrive, drive
from gemini_quota._call.effects import R, Steps
from gemini_quota._call.reporter import free_report
from gemini_quota._guard import QuotaGuard, policy_of
from gemini_quota._runtime.threads import running_loop
from gemini_quota._sdk import seam
from gemini_quota._sdk.request import Json, Request
from gemini_quota._sdk.tier import CAPACITY_HEADER, header, split_tier
from gemini_quota._values.error import QuotaError
from gemini_quota._values.events import REPORT_KEY, Event
from gemini_quota._values.route import Project, Route
from gemini_quota._wire.response import Response

SIGNED_AT_KEY = "gemini_quota_endpoint"
"""Marks a message whose thought signatures are not from the chain's first endpoint."""

_SUMMED = ("attempts", "waited", "cost")


class OtherApi(BaseException):
    """A fallback has answered in an API that the running stock model cannot parse.

    The integration then runs that fallback's own stock model, whose request is given this answer.
    """


class Model(Struct, frozen=True):
    """One entry of a chain."""

    client: Client
    route: Route
    """What is known before its request is built. A `timeout` here overrides the request's."""
    limiter: tuple[Callable[[], object], Callable[[], Awaitable[object]]] | None = None
    """The user's rate limiter, sync and async, which is asked before each request."""

    @classmethod
    def named(cls, client: Any, name: str, limiter: Any = None, **known: Any) -> "Model":
        """`name` may end in a service tier."""
        client, (model, tier) = seam.original_of(client), split_tier(name)
        seam.lift_connection_limit(client)
        headers = seam.default_http_options(client).headers or {}
        dedicated = header(headers, CAPACITY_HEADER) == "dedicated"
        route = Route(model, seam.project_of(client), tier, dedicated, **known)
        return cls(client, route, limiter)

    @property
    def identity(self) -> object:
        """A chain needs only one model of each identity."""
        return self.route.entry.removesuffix("@standard"), self.route.project


class Invocation:
    """One use of a wrapper. Its calls belong to the blocks that are open when it is made."""

    error: type[QuotaError] = QuotaError
    bulk = has_fallback = False
    home: Project | None = None
    """`Caller` describes these three."""
    converts_errors = False
    """The framework has its own types for the SDK's errors, so it is given a failure's cause."""
    structured = False
    """The prompt's text asks for a schema."""
    signers: Mapping[str, str] | None = None
    """The endpoint of each signature that is marked. Without marks, foreign ones are replaced."""

    def __init__(self, guard: QuotaGuard, models: Sequence[Model]) -> None:
        self.guard, self.policy, self.models = guard, policy_of(guard), models
        self.blocks, self.start = self.policy.blocks, self.policy.start
        self.blocks_loop = bool(running_loop())
        self.report: Json | None = None
        """It covers all of the invocation's calls so far."""
        self.response: Response | None = None
        """The last part of the latest answer."""
        self.marks: Json = {}
        """What the framework has yet to put on that answer: its report, and a foreign endpoint."""
        self.failure: Exception | None = None
        """The guard's own error, which the SDK or a framework may have wrapped."""
        self.unparsed: Any = None
        """The answer that has raised `OtherApi`."""
        self.parser = 0
        """The model whose stock class must parse the answer."""
        self.vectors: list[list[float]] = []
        self.streams = WeakSet[Any]()

    @property
    def first_project(self) -> Project:
        return self.home or self.models[0].route.project

    def drive(self, steps: Steps[R]) -> R:
        return cast(R, drive(self.policy, steps))

    async def adrive(self, steps: Steps[R]) -> R:
        return cast(R, await adrive(self.policy, steps))

    def add_report(self, report: Json) -> Json:
        if earlier := self.report:
            figures = ((name, earlier[name], report[name]) for name in _SUMMED)
            sums = {n: None if None in (a, b) else round(a + b, 9) for n, a, b in figures}
            same = earlier["model"] == report["model"] and earlier["shrunk"]
            report = report | sums | {"shrunk": same or report["shrunk"]}
        self.report = report
        return report

    def mark(self, report: Json, endpoint: str) -> None:
        """An answer from this endpoint has ended, and its last chunk is about to be passed on."""
        self.marks = {SIGNED_AT_KEY: endpoint} if endpoint != self.first_project.endpoint else {}
        self.marks[REPORT_KEY] = report
        self.trace(report)

    def take_marks(self) -> Json:
        marks, self.marks = self.marks, {}
        return marks

    def cached_report(self, index: int) -> Json:
        """Report an answer that the framework's cache holds for this model."""
        first, route = self.models[0].route, self.models[index].route
        return free_report(self.policy, self.blocks, self.first_project, first, route)

    @contextmanager
    def own_errors(self) -> Iterator[None]:
        """Run the stock model in this. It raises the guard's error as itself, and not wrapped."""
        try:
            yield
        except Exception as raised:
            if self.failure is None or (error := self.unwrapped(raised)) is raised:
                raise
            raise error from raised if self.converts_errors and error.__cause__ else error.__cause__

    def close(self) -> None:
        """Settle a stream that its reader has left, which the SDK leaves to garbage collection."""
        for stream in self.streams:
            stream.close()

    async def aclose(self) -> None:
        for stream in self.streams:
            with suppress(RuntimeError):  # The garbage collector is closing it already.
                await stream.aclose()

    # What a framework may override

    def request_to(self, index: int, first: Request) -> Request:
        """Build a fallback's request, by default with the first model's settings. It may block."""
        model = self.models[index]
        return first.rebuild(model.client, model.route.model)

    def uploads_for(self, index: int, request: Request) -> Callable[[], Request] | None:
        """Work that uploads a request's files, and returns the request with their addresses."""
        return None

    def announce(self, wait: Event) -> None:
        """Tell the framework's user interface that a call has begun to wait."""

    async def aannounce(self, wait: Event) -> None:
        self.announce(wait)

    def trace(self, report: Json) -> None:
        """Tell the framework's traces which model has answered."""

    def embedded(self, texts: int) -> None:
        """So many more texts have their vectors."""

    def objection(self, response: Response) -> Exception | None:
        """The error that the framework would raise for this answer, so that it counts as failed."""
        return None

    def accepts(self, response: Response) -> bool:
        """Whether a job's file should keep or replay an answer, which a schema may reject."""
        return True

    def unwrapped(self, raised: Exception) -> Exception:
        assert self.failure
        return self.failure


def signers_of(messages: Iterable[tuple[str | None, Callable[[], object]]]) -> dict[str, str]:
    """Find the endpoint of each marked signature, from each message's mark and its dump."""
    marked = ((endpoint, dump()) for endpoint, dump in messages if endpoint)
    return {each: endpoint for endpoint, dump in marked for each in _signatures(dump, False)}


def _signatures(value: object, is_signature: bool) -> Iterator[str]:
    """All that a dump holds under a key with that word in it, as it will be on the wire."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _signatures(each, is_signature or "signature" in str(key))
    elif isinstance(value, list):
        for each in value:
            yield from _signatures(each, is_signature)
    elif is_signature and isinstance(value, bytes):
        yield urlsafe_b64encode(value).decode()
    elif is_signature and isinstance(value, str):
        yield value.replace("+", "-").replace("/", "_")
