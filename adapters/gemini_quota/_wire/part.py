"""One part of an answer: the call that asks for it, and the attempts that the call plans."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from gemini_quota._batch import sender as batch
from gemini_quota._call.call import Call
from gemini_quota._call.effects import Either, Steps
from gemini_quota._call.plan import Plan
from gemini_quota._call.spec import CallSpec
from gemini_quota._call.stream import Stream
from gemini_quota._report.advice import BEGUN_ELSEWHERE
from gemini_quota._runtime.threads import in_thread, running_loop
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
    def __init__(
        self,
        invocation: Invocation,
        request: Request,
        earlier: Sequence[Response],
        forms: dict[int, Form],
        *,
        in_task: bool,
    ) -> None:
        """`request` is the SDK's, and `forms` keeps each model's request for the first part."""
        self.invocation, self.in_task = invocation, in_task
        self._earlier, self._forms = earlier, forms
        self.attempts, self.author = 0, earlier[-1].plan.index if earlier else 0
        """The model that has begun the answer, or else the first."""
        first = forms[0] = forms.get(0) or self._form(0, request)
        routes = list(map(self._guess, range(len(invocation.models))))
        turns, unable, demands = first.route.turns or (), set(first.unable(routes)), first.demands()
        demands["structured"] = invocation.structured or demands.get("structured", False)
        self._own = own = forms[self.author]
        if earlier:
            body = own.continued(earlier[-1].token or "", request.body)
            self._own = self._form(self.author, replace(own.request, body=body))
            # Another model would have to begin again, which a stream that has begun cannot.
            restarts = own.restarts and not any(part.has_delivered for part in earlier)
            able = range(self.author, len(routes) if restarts else self.author + 1)
            unable |= set(range(len(routes))) - set(able)
            # Gemini reads all that it has written so far again, and bills it as input.
            written = sum(max(0, part.reading.usage.output_tokens) for part in earlier)
            turns += (Turn("model", (), written),)
            demands |= {"shrinkable": False, "continues": True}
        self.spec = CallSpec(
            routes=routes,
            caller=invocation,
            home=invocation.first_project,
            turns=turns,
            skipped=dict.fromkeys(unable, BEGUN_ELSEWHERE),
            streams=request.streams,
            **demands,
        )

    def call(self) -> Call:
        """Each part of a stream has its own deadline. The parts of a whole answer share one."""
        invocation = self.invocation
        is_later = self.spec.streams and invocation.report
        start = invocation.policy.clock.monotonic() if is_later else invocation.start
        return Call(self, start)

    def route(self, index: int) -> Route:
        form = self.form(index)
        self.spec.repeatable &= form.demands().get("repeatable", True)
        return form.route

    def form(self, index: int) -> Form:
        """The request to one model. It blocks if that has not been built yet."""
        if index == self.author:
            return self._own
        if index not in self._forms:
            built = self.invocation.request_to(index, self._forms[0].request)
            self._forms[index] = self._form(index, built)
        return self._forms[index]

    def response(self, plan: Plan) -> Response:
        form, earlier = self.form(plan.index), self._earlier if plan.index == self.author else ()
        if earlier:  # A later part repeats the first request, but no cap of ours may end it.
            plan = replace(
                earlier[0].plan, timeout=plan.timeout, ticket=plan.ticket, max_output=None
            )
        is_foreign = form.route.project.endpoint != self.spec.home.endpoint
        return Response(
            form, plan, earlier, portable=is_foreign and self.invocation.signers is None
        )

    def send(self, plan: Plan) -> Steps[Response]:
        """Send one request, and read until its reply has ended or its stream has begun."""
        response, limiter = self.response(plan), self.invocation.models[plan.index].limiter
        self.attempts += 1
        try:
            if limiter:
                yield Either(*limiter)
            request = response.form.fitted(response.plan)
            if upload := self.invocation.uploads_for(plan.index, request):
                request = yield Either(upload, lambda: asyncio.wrap_future(in_thread(upload)))
            if plan.ticket:
                loop = running_loop() if self.in_task else None
                response.take((yield from batch.send(request, plan.ticket, loop)))
                response.take(None)
                return response
            replies = (request.http.aopen if self.in_task else request.http.open)(request)
            response.stream = Stream(replies, plan.timeout if request.streams else None)
            while not response.has_begun:
                yield from response.stream.advance(response)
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
        """Until its request is built, a fallback is taken to have the first model's settings."""
        if index in self._forms:
            return self._forms[index].route
        own, first = self.invocation.models[index].route, self._forms[0]
        first.check_tier(own)
        tier = own.tier or (None if self.invocation.models[0].route.tier else first.route.tier)
        known = {name: getattr(own, name) for name in ("model", "project", "dedicated")}
        return replace(first.route, **known, tier=None if tier == "standard" else tier, turns=None)
