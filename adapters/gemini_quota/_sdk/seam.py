"""The only file that knows the SDK's private names.

The SDK builds a request and parses a reply. In between, a guarded client hands the request to an
`Interceptor`, which may send any number of requests before it returns the reply to parse. Tools
and callbacks run above this point, so none of them is ever repeated.
"""

import copy
import dataclasses
import functools
import json
import logging
import math
import re
import sys
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, nullcontext, suppress
from itertools import chain
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any, NoReturn, Protocol

from google.genai import Client, errors, types, version
from google.genai.models import AsyncModels, Models
from msgspec import Struct
from msgspec.structs import replace

from gemini_quota._sdk.request import Json, Reply, Request
from gemini_quota._values.route import Project, fingerprint

try:
    import httpx
except ImportError:  # SDK 3 comes with this fork, and prefers the original as we do.
    import httpx2 as httpx  # type: ignore[no-redef]

_WHOLE = "_generate_content_with_continuation"
_STREAMED = "_generate_content_stream_with_continuation"
_PUBLIC = {"generate_content": _WHOLE, "generate_content_stream": _STREAMED}
_ONE_PART = ("_generate_content", "_generate_content_stream")
_OF_MODELS = (_WHOLE, _STREAMED, *_ONE_PART)
_OF_A_CLIENT = (
    *(f"{side}.{name}" for side in ("_models", "_aio._models") for name in _OF_MODELS),
    *(f"_api_client.{name}" for name in ("_http_options", "_build_request", "request_streamed")),
    *(f"_api_client.{name}" for name in ("_request", "_async_request", "async_request_streamed")),
    *(f"_api_client.{name}" for name in ("request", "async_request")),
)
_OF_A_MODULE = (
    "_api_client:HttpResponse._iter_response_stream",
    "_api_client:HttpResponse._aiter_response_stream",
    "_transformers:t_contents",
)
_OF_INTERACTIONS = (
    "_gaos.basesdk:BaseSDK.do_request",
    "_gaos.basesdk:AsyncBaseSDK.do_request_async",
    "_gaos.lib.compat_errors:wrap_sdk_error",
    "_gaos.errors:GenAiDefaultError",
)

_ONCE = types.HttpOptions(retry_options=types.HttpRetryOptions(attempts=1))
_DEADLINE_HEADER = "X-Server-Timeout"
SHORTEST_DEADLINE = 10  # Gemini answers a shorter deadline with a 400.
_STREAM_DEADLINE = 1_800  # The longest that Vertex's Flex allows, and above Google's advice.
_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")

Interrupted: Any = getattr(errors, "ContinuationInterruptedError", InterruptedError)
"""The SDK wraps the failure of an interaction's later part in this, if it knows of parts."""
CONTINUES_INTERACTIONS = Interrupted is not InterruptedError


class Answer(Protocol):
    """Takes the requests for one answer, of which a long answer has several."""

    client: Client
    """The client whose endpoint gave the latest reply."""

    def own_errors(self) -> AbstractContextManager[None]:
        """A block in which the SDK may wrap the errors that this answer raises."""

    def whole(self, request: Request) -> Reply: ...
    async def awhole(self, request: Request) -> Reply: ...
    def stream(self, request: Request) -> Generator[Reply, None, None]: ...
    def astream(self, request: Request) -> AsyncGenerator[Reply, None]: ...


class Interceptor(Protocol):
    def answer(self, model: str, api: str) -> tuple[Answer, str]:
        """Begin an answer. Also returns the model's name as Gemini knows it."""

    def texts(self, model: str, contents: Any, config: Any) -> Any:
        """Begin to embed. The result has the methods `embed` and `aembed`."""

    def owner_of(self, interaction: str) -> Client:
        """The client of the project that has stored an interaction."""


def check_sdk(client: Client) -> None:
    """Raise if the SDK lacks a name that we use, since its requests could then pass unguarded."""
    # The Interactions API is slow to import, so the SDK and this check wait for its first use.
    loaded = _OF_INTERACTIONS if "google.genai._gaos.basesdk" in sys.modules else ()
    try:
        attrgetter(*_OF_A_CLIENT)(client)
        for name in (*_OF_A_MODULE, *loaded):
            resolve_name(f"google.genai.{name}")
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"gemini-quota cannot guard google-genai {version.__version__}: {error}. Upgrade "
            'gemini-quota, or run: pip install "google-genai>=2.30,<3.13"'
        ) from error


def lift_connection_limit(client: Client) -> None:
    """Lift httpx's default, under which a hundred hung requests leave no room for a fallback's."""
    api: Any = client._api_client
    if not (api._http_options.httpx_client or "limits" in (api._http_options.client_args or ())):
        with suppress(AttributeError):  # It has a transport of the user's own, or uses mTLS.
            api._httpx_client._transport._pool._max_connections = sys.maxsize


def original_of(client: Client) -> Client:
    return vars(client).get("_original", client)  # type: ignore[no-any-return]


def default_http_options(client: Any) -> Any:
    return client._api_client._http_options


def project_of(client: Any) -> Project:
    api = client._api_client
    identity = f"{api.project}/{api.location}" if api.vertexai and api.project else api.api_key
    url = (api._http_options.base_url or "").rstrip("/")
    endpoint = f"{'vertex' if api.vertexai else 'gemini'} {url}"
    return Project(
        fingerprint(endpoint),
        fingerprint(f"{endpoint} {identity}"),
        vertex=bool(api.vertexai),
        regional=bool(api.vertexai) and api.location not in (None, "global"),
        owner=fingerprint((api.vertexai and api.project) or api.api_key or ""),
        proxy="" if ".googleapis.com" in url else fingerprint(url),
    )


def default_project() -> Project:
    """That of a client with no arguments. Raises `ValueError` if the environment names none."""
    return project_of(Client())


def contents_to_embed(client: Client, model: str, contents: Any) -> list[Any]:
    """One item for each vector. A multimodal model makes one vector of a list of parts."""
    transformers = resolve_name("google.genai._transformers")
    if split := getattr(transformers, "t_embed_contents", None):  # Since SDK 3.
        return list(split(model, contents))
    joins = "gemini-embedding-2" in model or (
        client.vertexai and transformers.t_is_vertex_embed_content_model(model)
    )
    is_list = contents and isinstance(contents, list)
    return contents if is_list and not joins else transformers.t_contents(contents)  # type: ignore[no-any-return]


def interaction_errors() -> Any:
    """The module with the exceptions of the Interactions API."""
    return resolve_name("google.genai._gaos.lib.compat_errors")


def refusal(request: Request, status: int | None, body: Any) -> Exception:
    """The SDK's exception for an error that arrived inside a 200."""
    if request.api == "interactions":
        response = httpx.Response(status or 200, request=httpx.Request("POST", request.path))
        return interaction_errors().APIError.generate(status or 200, body, None, response)  # type: ignore[no-any-return]
    if isinstance(body, str) and not status:
        return errors.UnknownApiResponseError(f"Gemini's reply is not JSON: {body}")
    kind = {4: errors.ClientError, 5: errors.ServerError}.get((status or 0) // 100, errors.APIError)
    said = body.get("error", body) if isinstance(body, dict) else body
    return kind(status or 0, body if isinstance(said, dict) else {"message": str(said)})


def send_once(client: Client, verb: str, path: str, body: Json, options: Json) -> str | None:
    """Send a request that is not a model's, such as one to the Batch API."""
    return client._api_client.request(verb, path, body, options).body  # type: ignore[arg-type]


def parsed(client: Client, reply: Reply) -> types.GenerateContentResponse:
    models = models_for(client, _Canned(client, lambda _: reply))
    return models._generate_content(model="any", contents="any")  # type: ignore[no-any-return]


def built(client: Any, ask: Callable[[Client], object]) -> Request:
    """The request that `ask` would make with this client. Nothing is sent."""
    requests: list[Request] = []

    def stop(request: Request) -> NoReturn:
        requests.append(request)
        raise _Built

    try:
        if isinstance(result := ask(guarded(client, _Canned(client, stop))), Iterator):
            next(result, None)
    except _Built:
        return requests[0]
    raise RuntimeError("The model made no request through its google-genai client.")


class _Built(BaseException):
    """Ends a framework's run at its request. The SDK would catch an `Exception`."""


class _Canned:
    """An interceptor, and its answer, that does the same with every request."""

    own_errors = nullcontext

    def __init__(self, client: Client, reply: Callable[[Request], Reply]) -> None:
        self.client, self.whole, self.stream = client, reply, reply

    def answer(self, model: str, api: str) -> tuple[Any, str]:
        return self, model


# The guarded client


def guarded(client: Client, interceptor: Any) -> Client:
    """A client that shares the connections of `client`, and whose requests are intercepted."""

    def side(original: Any, models: type, interactions: type, **more: Any) -> Any:
        result: Any = object.__new__(_mixed(_GuardedClient, original.__class__))
        own: Any = object.__new__(_mixed(_GuardedModels, models))
        vars(own).update(_api_client=client._api_client, _client=client, _interceptor=interceptor)
        if isinstance(interceptor, _Canned):  # Nothing is sent, so no tracer should see a call.
            vars(own).update({public: getattr(own, private) for public, private in _PUBLIC.items()})
        else:
            _keep_patches(original.models, own)
        vars(result).update(vars(original), _original=original, _models=own, **more)
        vars(result)["_guarded_by"] = interactions, client, interceptor
        return result

    aio = side(client.aio, AsyncModels, _AsyncInteractions)
    return side(client, Models, _Interactions, _aio=aio)  # type: ignore[no-any-return]


class _Name(str):
    """A model's name that carries the guarded `models` of its call through a tracer's patch."""

    models: Any
    if_lost: Any


def _keep_patches(original: Any, own: Any) -> None:
    """Keep a patch such as LangSmith's `wrap_gemini`, although it calls the original models."""

    def patched(patch: Any, *, model: str, **arguments: Any) -> Any:
        (name := _Name(model)).models = own
        name.if_lost = weakref.finalize(name, _warn_of_patch)
        return patch(model=name, **arguments)

    def redirected(method: str, *, model: str, **arguments: Any) -> Any:
        if isinstance(model, _Name):
            model.if_lost.detach()
            return getattr(model.models, method)(model=str(model), **arguments)
        return getattr(type(original), method)(original, model=model, **arguments)

    for public, private in _PUBLIC.items():
        if patch := vars(original).get(public):
            vars(own)[public] = functools.partial(patched, patch)
            vars(original).setdefault(private, functools.partial(redirected, private))


@functools.cache
def _warn_of_patch() -> None:
    logging.getLogger("gemini_quota").warning(
        "A patch on the client did not pass a call's `model` on unchanged, so the guard did not "
        "see that call. Apply the patch last, as in wrap_gemini(quota_aware(client))."
    )


@functools.cache
def _mixed(ours: type, theirs: type) -> type:
    return type(theirs.__name__, (ours, theirs), {})


class _GuardedClient:
    _original: Any
    _guarded_by: tuple[type, Client, Interceptor]

    @functools.cached_property
    def interactions(self) -> Any:
        (kind, client, interceptor), theirs = self._guarded_by, self._original.interactions
        check_sdk(client)
        result: Any = object.__new__(_mixed(kind, theirs.__class__))
        vars(result).update(vars(theirs), _client=client, _interceptor=interceptor)
        return result

    @functools.cached_property
    def files(self) -> Any:
        """The original's, unless an integration assigns its own."""
        return self._original.files

    def __del__(self) -> None:
        """The connections are the original's, so they stay open."""


# generateContent and embeddings


class _GuardedModels:
    """It serves both `Models` and `AsyncModels`, since it only passes on what they return."""

    _client: Client
    _interceptor: Interceptor

    def _generate_content_with_continuation(self, **arguments: Any) -> Any:
        return self._begin(_WHOLE, **arguments)

    def _generate_content_stream_with_continuation(self, **arguments: Any) -> Any:
        return self._begin(_STREAMED, **arguments)

    def embed_content(self, *, model: str, contents: Any, config: Any = None) -> Any:
        texts = self._interceptor.texts(model, contents, config)
        return texts.aembed() if isinstance(self, AsyncModels) else texts.embed()

    def _begin(self, method: str, model: str, contents: Any, config: Any = None) -> Any:
        answer, name = self._interceptor.answer(model, "generate_content")
        config = types.GenerateContentConfig.model_validate(config or {})
        arguments = {"model": name, "contents": contents, "config": config}
        kind: Any = AsyncModels if isinstance(self, AsyncModels) else Models

        def one_part(name: str, **asked: Any) -> Any:
            return getattr(kind(_Transport(self._client, answer, arguments)), name)(**asked)

        models = kind(self._client._api_client)
        vars(models).update({name: functools.partial(one_part, name) for name in _ONE_PART})
        return getattr(models, method)(**arguments)


def models_for(client: Client, answer: Any, *, is_async: bool = False) -> Any:
    """The SDK's own `models`, whose requests go to this answer."""
    transport: Any = _Transport(client, answer, {})
    return AsyncModels(transport) if is_async else Models(transport)


class _Transport(Struct):
    """Stands in for the SDK's API client."""

    client: Client
    answer: Answer
    arguments: Json
    has_asked: bool = False

    def __getattr__(self, name: str) -> Any:
        # The SDK asks it whether a reply is Vertex's, and a fallback's may be.
        return getattr((self.answer.client if self.has_asked else self.client)._api_client, name)

    def request(self, *request: Any) -> Any:
        return _for_sdk(self.answer.whole(self._request(*request, streams=False)))

    async def async_request(self, *request: Any) -> Any:
        return _for_sdk(await self.answer.awhole(self._request(*request, streams=False)))

    def request_streamed(self, *request: Any) -> Any:
        return self.answer.stream(self._request(*request, streams=True))

    async def async_request_streamed(self, *request: Any) -> Any:
        return self.answer.astream(self._request(*request, streams=True))

    def _request(self, verb: str, path: str, body: Json, options: Any, *, streams: bool) -> Request:
        self.has_asked = True
        api: Any = self.client._api_client
        config: Any = self.arguments.get("config")
        if not (options and options.api_version) and _needs_beta(self.client, path.split(":")[0]):
            options = (options or types.HttpOptions()).model_copy(update={"api_version": "v1beta"})
        http = api._build_request(verb, path, body, options)
        if not any(
            _DEADLINE_HEADER in (o.headers or ()) for o in (options, api._http_options) if o
        ):
            http.headers.pop(_DEADLINE_HEADER, None)

        def rebuild(client: Client, model: str, **changes: Any) -> Request:
            arguments = self.arguments | changes | {"model": model}
            method = _STREAMED if streams else _WHOLE
            return built(client, lambda stand_in: getattr(stand_in.models, method)(**arguments))

        return Request(
            api="generate_content" if config else "embeddings",
            client=self.client,
            project=project_of(self.client),
            path=path,
            body=body,
            headers=http.headers,
            timeout=http.timeout,
            streams=streams,
            continues=bool(config)
            and config.automatic_continuation is not False
            and not config.should_return_http_response,
            http=_ModelsHttp(api, http),
            arguments=self.arguments,
            rebuild=rebuild,
        )


def _for_sdk(reply: Reply) -> types.HttpResponse:
    return types.HttpResponse(body=reply.body, headers=dict(reply.headers))


def _needs_beta(client: Client, model: str) -> bool:
    """An alias or a preview gives a 404 on SDK 3's default version of the API, `v1`."""
    by_default = getattr(client, "is_default_api_version", False) and not client.vertexai
    return by_default and (model.endswith("-latest") or "preview" in model)


class _ModelsHttp(Struct):
    """Sends over the SDK's own connection, which may be httpx, aiohttp or one with mTLS."""

    api: Any
    built: Any

    def open(self, request: Request) -> Generator[Reply, None, None]:
        response = self.api._request(self._http(request, request.timeout), _ONCE, request.streams)
        if not request.streams:
            yield Reply(response.response_stream[0], response.headers)
            return
        # The SDK's next step would parse each chunk, and miss the errors that it does not expect.
        with closing(response.response_stream):
            for body in response._iter_response_stream():
                yield Reply(body, response.headers)

    async def aopen(self, request: Request) -> AsyncGenerator[Reply, None]:
        # On aiohttp a timeout covers a whole stream, so the wire times a stream's silences itself.
        http = self._http(request, None if request.streams else request.timeout)
        response = await self.api._async_request(http, _ONCE, request.streams)
        if not request.streams:
            yield Reply(response.response_stream[0], response.headers)
            return
        async with aclosing(response._aiter_response_stream()) as bodies:
            async for body in bodies:
                yield Reply(body, response.headers)

    def _http(self, request: Request, timeout: float | None) -> Any:
        least = _STREAM_DEADLINE if request.streams else SHORTEST_DEADLINE
        deadline = str(math.ceil(max(request.timeout or 0, least)))
        headers = {_DEADLINE_HEADER: deadline, **request.headers}
        return dataclasses.replace(self.built, data=request.body, headers=headers, timeout=timeout)


# The Interactions API


class _Intercepting:
    """`create` runs on a copy of the resource, whose requests go to one answer."""

    _client: Client
    _interceptor: Interceptor
    _answer: Any = None
    _arguments: Json

    def get(self, id: str, **options: Any) -> Any:
        return self._holder(id).get(id, **options)

    def cancel(self, id: str, **options: Any) -> Any:
        return self._holder(id).cancel(id, **options)

    def delete(self, id: str, **options: Any) -> Any:
        return self._holder(id).delete(id, **options)

    def _holder(self, id: str) -> Any:
        """An interaction that fell back to another project exists only there."""
        if (owner := self._interceptor.owner_of(id)) is self._client:
            return super()
        return (owner.aio if isinstance(self, _AsyncInteractions) else owner).interactions

    def _begin(self, arguments: Json) -> tuple[Any, Callable[[], Any]]:
        once, whole = copy.copy(self), arguments.get("request")
        body = dict(dict(whole)["body"]) if whole else arguments
        model = body.get("model") or body.get("agent") or ""
        once._answer, name = self._interceptor.answer(model, "interactions")
        once._arguments = dict(arguments)
        if not arguments.get("api_version") and _needs_beta(self._client, name):
            arguments["api_version"] = "v1beta"
        # The SDK would count the guard's waits against it, so it bounds each request instead.
        arguments.pop("timeout", None)
        return once._answer, functools.partial(super(_Intercepting, once).create, **arguments)  # type: ignore[misc]

    def _request(self, context: Any, http: httpx.Request) -> Request:
        body, given = json.loads(http.content), self._arguments
        timeout = given.get("timeout") or http.extensions.get("timeout", {}).get("read")
        names = ("api_version", "extra_headers", "extra_query", "timeout", "automatic_continuation")
        options = {name: given[name] for name in names if name in given}

        def rebuild(client: Client, model: str) -> Request:
            # Only its address is needed. An open file in the input could not be read again.
            asked: Any = options | {
                "model": model,
                "input": "",
                "stream": body.get("stream", False),
            }
            request = built(client, lambda stand_in: stand_in.interactions.create(**asked))
            return replace(request, body=body)

        return Request(
            api="interactions",
            client=self._client,
            project=project_of(self._client),
            path=http.url.path,
            body=body,
            headers={k: v for k, v in http.headers.items() if k != "content-length"},
            timeout=getattr(timeout, "read", timeout),
            streams=bool(body.get("stream")),
            continues=given.get("automatic_continuation") is not False
            and not (body.get("background") or "agent" in body),
            http=_InteractionsHttp(self, context, http),
            rebuild=rebuild,
        )


class _Interactions(_Intercepting):
    def create(self, **arguments: Any) -> Any:
        answer, create = self._begin(arguments)
        with answer.own_errors():
            result = create()

        def events(stream: Any) -> Generator[Any, None, None]:
            with answer.own_errors():
                yield from stream

        if hasattr(result, "generator"):
            result.generator = events(result.generator)
        return result

    def do_request(self, hook_ctx: Any, request: httpx.Request, *args: Any, **kwargs: Any) -> Any:
        if not self._answer:
            return super().do_request(hook_ctx, request, *args, **kwargs)  # type: ignore[misc]
        if not (ours := self._request(hook_ctx, request)).streams:
            return _response(request, self._answer.whole(ours))
        # So `create` itself waits until the answer has begun, and raises if it does not.
        replies = self._answer.stream(ours)
        return _response(request, first := next(replies, None), _Events(first, replies))


class _AsyncInteractions(_Intercepting):
    async def create(self, **arguments: Any) -> Any:
        answer, create = self._begin(arguments)
        with answer.own_errors():
            result = await create()

        async def events(stream: Any) -> AsyncGenerator[Any, None]:
            with answer.own_errors():
                async with aclosing(stream):
                    async for event in stream:
                        yield event

        if hasattr(result, "generator"):
            result.generator = events(result.generator)
        return result

    async def do_request_async(
        self, hook_ctx: Any, request: httpx.Request, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._answer:
            return await super().do_request_async(hook_ctx, request, *args, **kwargs)  # type: ignore[misc]
        if not (ours := self._request(hook_ctx, request)).streams:
            return _response(request, await self._answer.awhole(ours))
        replies = self._answer.astream(ours)
        return _response(request, first := await anext(replies, None), _Events(first, replies))


def _response(request: httpx.Request, reply: Reply | None, events: Any = None) -> httpx.Response:
    headers = httpx.Headers(reply.headers if reply else {})
    for name in ("content-encoding", "content-length", "transfer-encoding"):
        headers.pop(name, None)
    headers["content-type"] = "text/event-stream" if events else "application/json"
    content = reply.body if reply and not events else None
    return httpx.Response(200, headers=headers, content=content, stream=events, request=request)


class _Events(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Our replies as server-sent events. Closing it ends the call."""

    def __init__(self, first: Reply | None, rest: Any) -> None:
        self._first, self._rest = [first] if first else [], rest

    def __iter__(self) -> Iterator[bytes]:
        return map(_event, chain(self._first, self._rest))

    async def __aiter__(self) -> AsyncGenerator[bytes, None]:
        for reply in self._first:
            yield _event(reply)
        async for reply in self._rest:
            yield _event(reply)

    def close(self) -> None:
        self._rest.close()

    async def aclose(self) -> None:
        await self._rest.aclose()


def _event(reply: Reply) -> bytes:
    return b"data: %b\n\n" % reply.body.encode().replace(b"\n", b"\ndata: ")


class _InteractionsHttp(Struct):
    """Sends past the SDK's retries, but through its hooks, which add fresh credentials."""

    resource: Any
    context: Any
    built: httpx.Request

    def open(self, request: Request) -> Generator[Reply, None, None]:
        send = super(_Interactions, self.resource).do_request  # type: ignore[misc]
        with closing(send(*self._arguments(request))) as response:
            if not (request.streams and response.is_success):
                yield _whole(response, response.read())
                return
            rest = bytearray()
            for chunk in response.iter_bytes():
                yield from _ended_by(chunk, rest, response)
            yield Reply(rest.decode(errors="replace"), response.headers)

    async def aopen(self, request: Request) -> AsyncGenerator[Reply, None]:
        if isinstance(self.resource, _AsyncInteractions):
            send = super(_AsyncInteractions, self.resource).do_request_async  # type: ignore[misc]
        else:  # A fallback's request is built on the sync side.
            send = request.client.aio.interactions.do_request_async
        async with aclosing(await send(*self._arguments(request))) as response:
            if not (request.streams and response.is_success):
                yield _whole(response, await response.aread())
                return
            rest = bytearray()
            async for chunk in response.aiter_bytes():
                for reply in _ended_by(chunk, rest, response):
                    yield reply
            yield Reply(rest.decode(errors="replace"), response.headers)

    def _arguments(self, request: Request) -> tuple[Any, ...]:
        http = self.built.__class__(
            "POST",
            self.built.url,
            headers=request.headers,
            content=json.dumps(request.body),
            extensions={"timeout": httpx.Timeout(request.timeout).as_dict()},
        )
        return self.context, http, lambda status: status >= 400, request.streams


def _ended_by(chunk: bytes, rest: bytearray, response: httpx.Response) -> list[Reply]:
    """Add a chunk to what has arrived, and take out the events that it completes."""
    rest += chunk
    if not _END_OF_EVENT.search(rest, max(0, len(rest) - len(chunk) - 3)):
        return []
    *events, rest[:] = _END_OF_EVENT.split(bytes(rest))
    return [Reply(event.decode(), response.headers) for event in events]


def _whole(response: httpx.Response, content: bytes) -> Reply:
    if not response.is_success:
        error = resolve_name("google.genai._gaos.errors:GenAiDefaultError")("", response)
        raise interaction_errors().wrap_sdk_error(error)
    return Reply(content.decode(errors="replace"), response.headers)
