"""The API's routes: from a request to its response."""

from collections.abc import Callable

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing import (
    _chat_completions,
    _embeddings,
    _generate_content,
    _interactions,
    _rules,
)
from gemini_quota.testing._answer import compose
from gemini_quota.testing._conditions import HANG, Draw
from gemini_quota.testing._endpoint import Endpoint
from gemini_quota.testing._errors import ApiError, bad_request, not_found, require_key
from gemini_quota.testing._failures import typical_error
from gemini_quota.testing._gate import Gate
from gemini_quota.testing._media import tokens_by_kind
from gemini_quota.testing._prompt import Prompt
from gemini_quota.testing._request import EMBEDDING, GENERATING, Json, Request, member
from gemini_quota.testing._response import Response, encode
from gemini_quota.testing._script import Reply
from gemini_quota.testing._settings import Settings
from gemini_quota.testing._tokens import CONTEXT_WINDOW, OUTPUT_LIMIT

Route = Callable[[Request], Response | Json]
"""Gives a response, or the body of a plain 200. It raises `ApiError` to refuse the request."""

_APIS = {"interactions": _interactions, "completions": _chat_completions}


class Service:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._settings = gate.settings
        self._developer_api = Endpoint()
        self._vertex = Endpoint()

    def respond(self, request: Request, route: Route | None = None) -> Response:
        """Decide the response, by default with the models' routes, and note it on the request."""
        try:
            reply = (route or self._route)(request)
        except ApiError as error:
            reply = self._refuse(request, error)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            # A reader raises one of these for a body of the wrong shape.
            message = f"Invalid JSON payload received. {error!r}"
            reply = self._refuse(request, bad_request(request, message))
        response = reply if isinstance(reply, Response) else Response(200, [encode(reply)])
        request.status = response.status
        return response

    def _refuse(self, request: Request, error: ApiError) -> Response:
        wait = self._gate.fail(request, error)
        return Response(error.status, [encode(error.body)], error.headers, wait=wait)

    def _route(self, request: Request) -> Response | Json:
        endpoint = self._vertex if request.vertex else self._developer_api
        require_key(request)
        if {request.model, request.version} & self._gate.retired:
            raise typical_error(request, Kind.MODEL_UNAVAILABLE)
        if self._settings.strict:
            _rules.check_timeout(request)
        if request.method in GENERATING:
            return self._generate(request, endpoint)
        if request.method in EMBEDDING:
            return self._embed(request)
        if request.method in endpoint.background:
            return self._background(request, endpoint)
        return _unmetered(request, endpoint, self._settings)

    def _generate(self, request: Request, endpoint: Endpoint) -> Response:
        api = _APIS.get(request.method, _generate_content)
        prompt: Prompt = api.read(request.body)
        _measure(request, prompt, self._settings)
        endpoint.add_stored_input(request, prompt)
        _rules.check(request, prompt, endpoint, self._settings)
        with self._gate.admit(request) as (reply, draw):
            answer = compose(request, prompt, reply, draw, endpoint)
            if request.stream:
                response = Response(200, api.stream(request, answer, endpoint), stream=True)
                response.wait = answer.seconds - answer.gap * max(len(answer.pieces) - 1, 0)
            else:
                body, wait = api.whole(request, answer, endpoint), answer.seconds
                if api is _interactions and request.body.get("background"):
                    endpoint.background[body["id"]] = self._gate.clock.now() + wait, body
                    body, wait = _interactions.in_progress(body), 0.0
                response = Response(200, [encode(body)], wait=wait)
            self._apply_script(request, response, reply)
            response = self._with_conditions(request, response, draw)
            if not (reply.then or request.hung) or (response.stream and answer.has_content):
                request.output_tokens = answer.output_tokens + answer.thinking_tokens
                request.image_tokens, request.tool_tokens = answer.image_tokens, reply.tool_tokens
                request.queries = answer.reply.queries or 0
                self._gate.bill(request, answer.seconds, response.delay)
            if not (request.vertex or reply.then):
                response.headers = {"x-gemini-service-tier": request.served_tier}
            return response

    def _background(self, request: Request, endpoint: Endpoint) -> Json:
        """A background interaction as it stands now. Its id is the last word of the URL."""
        if endpoint.tokens_behind(request.project, request.method) is None:
            raise not_found(request)
        ends, interaction = endpoint.background[request.method]
        has_ended = self._gate.clock.now() >= ends
        return interaction if has_ended else _interactions.in_progress(interaction)

    def _embed(self, request: Request) -> Response:
        prompt = _embeddings.read(request)
        _measure(request, prompt, self._settings)
        _embeddings.check(request, prompt, strict=self._settings.strict)
        with self._gate.admit(request) as (reply, draw):
            response = Response(200, [encode(_embeddings.whole(request, prompt, reply))])
            response.wait = draw.conditions.startup if draw else 0
            self._apply_script(request, response, reply)
            response = self._with_conditions(request, response, draw)
            if not (reply.then or request.hung):
                self._gate.bill(request, response.wait, response.delay)
            return response

    def _apply_script(self, request: Request, response: Response, reply: Reply) -> None:
        """Add the reply's error and its pauses. A stream's pause is among its frames already."""
        response.delay = self._settings.latency + reply.silence
        if reply.then:
            error = self._gate.error(request, reply.then)
            self._gate.fail(request, error)
            if response.stream:
                response.frames.append(error.in_stream(request))
                response.broken = error.status is None
            else:
                response.status, response.headers = error.status, error.headers
                response.frames = [encode(error.body)]
        if reply.hold and not response.stream:
            response.frames.insert(0, reply.hold)

    def _with_conditions(self, request: Request, response: Response, draw: Draw | None) -> Response:
        """Let the response stall, hang or travel, and free its seat when it is over."""
        response.release = lambda: self._gate.release(request)
        if draw and draw.stalls and response.stream:
            request.hung = response.broken = True
            response.frames = response.frames[: response.frames.index(HANG) + 1]
        elif draw and (draw.hangs or draw.stalls):
            request.hung = True
            return Response(None, wait=HANG, release=response.release)
        elif draw and draw.conditions.answer_travel:
            pauses = sum(frame for frame in response.frames if isinstance(frame, int | float))
            self._gate.release_after(request, response.wait + pauses)
            response.wait += draw.conditions.answer_travel
        return response


def _unmetered(request: Request, endpoint: Endpoint, settings: Settings) -> Json:
    """Answer one of the methods that count against no quota."""
    match request.method:
        case "get":
            return {
                "name": f"models/{request.model}",
                "displayName": request.model,
                "inputTokenLimit": CONTEXT_WINDOW,
                "outputTokenLimit": OUTPUT_LIMIT,
                "supportedGenerationMethods": ["generateContent", "countTokens"],
                "thinking": True,
            }
        case "countTokens":
            body = member(request.body, "generate_content_request", request.body)
            _measure(request, _generate_content.read(body), settings)
            return {"totalTokens": request.input_tokens}
        case "cachedContents" if request.model:
            _measure(request, _generate_content.read(request.body), settings)
            cache_id = endpoint.new_id()
            endpoint.caches[cache_id] = request
            collection = request.path.split("/", 2)[-1]
            return {
                "name": f"{collection}/{cache_id}",
                "model": request.body["model"],
                "usageMetadata": {"totalTokenCount": request.input_tokens},
            }
    raise not_found(request, f"FakeGemini does not serve {request.path}.")


def _measure(request: Request, prompt: Prompt, settings: Settings) -> None:
    request.media_tokens = tokens_by_kind(prompt.media, settings.files, strict=settings.strict)
    request.input_tokens = prompt.text_tokens + request.media_tokens.total()
    request.texts, request.maps = prompt.texts, prompt.maps and not prompt.searches
