"""The simulator's public class."""

import math
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Self

from gemini_quota._runtime.clock import WALL_CLOCK, Clock
from gemini_quota._values.diagnosis import Kind
from gemini_quota._values.options import require_number
from gemini_quota.testing import _environment
from gemini_quota.testing._batch import BatchApi
from gemini_quota.testing._conditions import Conditions
from gemini_quota.testing._connection import Sleep
from gemini_quota.testing._gate import Gate
from gemini_quota.testing._quotas import Quota, Spend
from gemini_quota.testing._request import METERED, Request, heeded_tier, model_name, read_request
from gemini_quota.testing._response import Response
from gemini_quota.testing._script import Failure, Step
from gemini_quota.testing._server import Server, unblocking
from gemini_quota.testing._service import Route, Service
from gemini_quota.testing._settings import Settings


class FakeGemini(Settings):
    """A Gemini API on loopback, with real quotas, for the unmodified SDK to talk to.

    Inside the `with` block, the environment points every new client at it.

    Args:
        quotas: Limits by model name. Other models get those under "*", else none.
        spend: A rolling limit across all models.
        clock: A `VirtualClock` shared with the guard, so that waiting takes no real time.
        latency: Real seconds before each answer.
        reply: Decides the answer to a request that passed the limits and has no script.
        conditions: Speed and reliability by model name, or under "*". Without them a model
            answers at once and never fails by chance.
        aliases: The model behind each alias. It answers, and they share its quota.
        lacks: Features that a model refuses, such as "include_thoughts", by name or under "*".
        files: The seconds, or pages, of the file at each URI.
        strict: Refuse what current models refuse, and count media by kind.
        seed: The seed for the random choices in `conditions`.
        port: The port to listen on. 0 takes any free one.
    """

    def __init__(
        self,
        quotas: dict[str, Quota] | None = None,
        *,
        spend: Spend | None = None,
        clock: Clock | None = None,
        latency: float = 0.0,
        reply: Callable[[Request], Step] | None = None,
        conditions: dict[str, Conditions] | None = None,
        aliases: dict[str, str] | None = None,
        lacks: dict[str, Collection[str]] | None = None,
        files: dict[str, float] | None = None,
        strict: bool = False,
        seed: int = 0,
        port: int = 0,
    ) -> None:
        if not (isinstance(port, int) and 0 <= port <= 65_535):
            raise ValueError(f"port is a number up to 65535, or 0 for any free one; got {port!r}.")
        super().__init__(
            quotas=quotas or {},
            spend=spend,
            latency=latency,
            reply=reply,
            conditions=conditions or {},
            aliases=aliases or {},
            lacks=lacks or {},
            files=files or {},
            strict=strict,
        )
        self.api_key = f"fake-{secrets.token_hex(16)}"
        self.requests: list[Request] = []
        """Every request received, in order of arrival."""
        self._gate = Gate(self, clock or WALL_CLOCK, seed)
        self._service = Service(self._gate)
        self.batch = BatchApi(self._gate, self._serve)
        """The Batch API: its settings, its jobs and its files."""
        self._port = port
        self._server: Server | None = None
        self._exit = ExitStack()

    def __enter__(self) -> Self:
        if self._server:
            raise RuntimeError("This FakeGemini is already running. Make another one to nest.")
        self._server = Server(self._port, self._receive, self._gate.clock)
        self._exit.callback(self._server.stop)
        undo = _environment.apply(_environment.variables(self.url, self.api_key))
        self._exit.callback(_environment.apply, undo)
        return self

    def __exit__(self, *exception: object) -> None:
        self._server = None
        self._exit.close()

    @property
    def url(self) -> str:
        if self._server is None:
            raise RuntimeError("FakeGemini is not running. Use `with FakeGemini() as gemini:`.")
        return self._server.url

    @property
    def answered(self) -> list[Request]:
        """The requests that got an answer or embeddings."""
        decided = (r for r in self.requests if r.status and r.method in METERED)
        return [request for request in decided if not (request.refused or request.hung)]

    @property
    def refused(self) -> list[Request]:
        """The requests that ended in an error, also mid-stream."""
        return [request for request in self.requests if request.refused]

    @property
    def bill(self) -> float:
        """The cost of `requests`, in dollars."""
        return math.fsum(request.cost for request in self.requests)

    def script(self, *steps: Step, model: str | None = None) -> None:
        """Queue outcomes, one for each request that passes the limits, to one model or to any."""
        self._gate.script.add(steps, model and model_name(model))

    def outage(
        self, model: str | None, seconds: float | None = None, kind: Kind | str = "overloaded"
    ) -> None:
        """Fail a model, or with `None` every model, for `seconds` on the clock. 0 ends it."""
        if seconds is not None:
            require_number("seconds", seconds, least=0, example=30)
        until = math.inf if seconds is None else self._gate.clock.now() + seconds
        self._gate.outages[model and model_name(model)] = Failure(kind), until

    def retire(self, model: str) -> None:
        """Answer 404 for this model from now on."""
        self._gate.retired.add(model_name(model))

    async def _receive(
        self, verb: str, target: str, headers: Mapping[str, str], body: bytes, sleep: Sleep
    ) -> Response:
        request = read_request(verb, target, headers, body, self._gate.clock.now())
        await sleep(self._dispatch(request))
        if self.batch.serves(request):
            route = partial(self.batch.route, verb, target, body)
            return await unblocking(lambda: self._serve(request, route))
        return (
            await unblocking(lambda: self._serve(request)) if self.reply else self._serve(request)
        )

    def _dispatch(self, request: Request) -> float:
        """Find the model and tier that the request goes to. Returns the seconds that it travels."""
        request.version = self.aliases.get(request.model, request.model)
        request.served_tier = heeded_tier(request)
        seconds = self._gate.request_travel(request)
        request.time += seconds
        return seconds

    def _serve(self, request: Request, route: Route | None = None) -> Response:
        self.requests.append(request)
        return self._service.respond(request, route)
