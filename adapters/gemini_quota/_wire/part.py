"""One part of an answer: the call that asks for it, and the attempts that the call plans."""

from msgspec.structs import replace

from gemini_quota._batch import sender as batch
from gemini_quota._call.call import Call
from gemini_quota._call.effects import Either, Steps
from gemini_quota._call.plan import Plan
from gemini_quota._call.spec import CallSpec
from gemini_quota._call.stream import Stream
from gemini_quota._report.advice import BEGUN_ELSEWHERE
from gemini_quota._runtime.threads import running_loop
from gemini_quota._sdk.request import Request
from gemini_quota._values.prompt import Turn
from gemini_quota._values.route import Route
from gemini_quota._wire.embeddings import Embeddings
from gemini_quota._wire.form import Form
from gemini_quota._wire.generate_content import GenerateContent
from gemini_quota._wire.interactions import Interactions
from gemini_quota._wire.invocation import Invocation
from gemini_quota._wire.response import Response

_FORMS: dict[str, type[Form]] = {
    "generate_content": GenerateContent,
    "interactions": Interactions,
    "embeddings": Embeddings,
}


class Part:
    def __init__(self, invocation: Invocation, request: Request, *, in_task: bool) -> None:
        """The first part of an answer. `go_on` turns it into the next."""
        self.invocation, self.in_task = invocation, in_task
        self._forms = {0: self._form(0, request)}
        first = self._forms[0]
        routes = [first.route, *map(self._guess, range(1, len(invocation.models)))]
        self.spec = CallSpec(
            routes=routes,
            caller=invocation,
            home=invocation.first_project,
            turns=first.route.turns or (),
            skipped=dict.fromkeys(first.unable(routes), BEGUN_ELSEWHERE),
            streams=request.streams,
            **first.demands(),
        )
        self.spec.structured |= invocation.structured
        self.attempts = self.author = 0
        """The model that has begun the answer, or else the first."""
        self._earlier: Response | None = None
        self._continuation: Form | None = None
        self._is_delivered = self._has_content = False

    def go_on(self, earlier: Response, request: Request) -> None:
        """Ask the model that gave `earlier` for more. `request` is the SDK's, to the first model."""
        assert earlier.token
        spec, index = self.spec, earlier.plan.index
        original, is_afresh = self._forms[index], index != self.author
        body = original.continued(earlier.token, request.body)
        self._continuation = self._form(index, replace(original.request, body=body))
        self._is_delivered |= earlier.has_delivered and spec.streams
        self._has_content = bool(earlier.content) or (self._has_content and not is_afresh)
        self.author, self._earlier = index, earlier
        # Another model would have to begin again, which a stream that has begun cannot.
        last = len(spec.routes) if original.restarts and not self._is_delivered else index + 1
        others = set(range(len(spec.routes))) - set(range(index, last))
        # Gemini reads all that it has written so far again, and bills it as input.
        written = Turn("model", (), max(0, earlier.reading.usage.output_tokens))
        self.spec = replace(
            spec,
            turns=(*spec.turns, written),
            skipped={**spec.skipped, **dict.fromkeys(others, BEGUN_ELSEWHERE)},
            shrinkable=False,
            continues=True,
        )

    def call(self) -> Call:
        """Each part of a stream has its own deadline. The parts of a whole answer share one."""
        invocation = self.invocation
        is_later = self.spec.streams and invocation.report
        start = invocation.policy.clock.monotonic() if is_later else invocation.start
        return Call(self, start)

    def route(self, index: int) -> Route:
        return self.form(index).route

    def form(self, index: int) -> Form:
        """The request to one model. It blocks if that has not been built yet."""
        if self._continuation and index == self.author:
            return self._continuation
        if index not in self._forms:
            built = self.invocation.request_to(index, self._forms[0].request)
            self._forms[index] = self._form(index, built)
        return self._forms[index]

    def response(self, plan: Plan) -> Response:
        form, continues = self.form(plan.index), self._earlier and plan.index == self.author
        self.attempts += 1
        if self._earlier and continues:
            # A continuation repeats the first request, but no cap of ours may end the answer.
            plan = replace(
                self._earlier.plan, timeout=plan.timeout, ticket=plan.ticket, max_output=None
            )
        is_foreign = form.route.project.endpoint != self.spec.home.endpoint
        return Response(
            form,
            plan,
            follows_content=bool(continues and self._has_content),
            portable=is_foreign and self.invocation.signers is None,
        )

    def send(self, plan: Plan) -> Steps[Response]:
        """Send one request, and read until its reply has ended or its stream has begun."""
        response, limiter = self.response(plan), self.invocation.models[plan.index].limiter
        try:
            if limiter:
                yield Either(*limiter)
            request = response.form.fitted(response.plan)
            if plan.ticket:
                loop = running_loop() if self.in_task else None
                response.take((yield from batch.send(request, plan.ticket, loop)))
                response.take(None)
                return response
            replies = (request.http.aopen if self.in_task else request.http.open)(request)
            response.stream = Stream(replies, plan.timeout if request.streams else None)
            while not response.has_begun:
                response.take((yield from response.stream.next()))
        except Exception as error:
            response.error = error
            yield from response.stream.close() if response.stream else ()
        return response

    def _form(self, index: int, request: Request) -> Form:
        invocation = self.invocation
        return _FORMS[request.api](
            request, invocation.models[index].route, invocation.signers or {}
        )

    def _guess(self, index: int) -> Route:
        """A fallback's route until its request is built: its own name, with the first's settings."""
        own, first = self.invocation.models[index].route, self._forms[0]
        first.check_tier(own)
        tier = own.tier or (None if self.invocation.models[0].route.tier else first.route.tier)
        known = {name: getattr(own, name) for name in ("model", "project", "dedicated")}
        return replace(first.route, **known, tier=None if tier == "standard" else tier, turns=None)
