"""A client that hands its requests to a hook. The SDK has no public way to intercept them."""

import functools
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, NamedTuple

_CONTINUED = "_with_continuation"


class Senders(NamedTuple):
    """The four ways to send a request. Each takes `model`, `contents` and `config`."""

    send: Callable[..., Any]
    asend: Callable[..., Any]
    stream: Callable[..., Any]
    astream: Callable[..., Any]


def senders_of(client: Any, *, whole_answers: bool) -> Senders:
    """The client's methods that its automatic function calling uses to send a request.

    With `whole_answers` they also ask for the rest of a long answer. Otherwise they send just once.
    """
    unary, streaming = _names(client, whole_answers)
    sync, aio = client.models, client.aio.models
    astream = getattr(aio, streaming)
    if not streaming.endswith(_CONTINUED):
        astream = functools.partial(_iterated, astream)
    return Senders(getattr(sync, unary), getattr(aio, unary), getattr(sync, streaming), astream)


def stand_in(client: Any, senders: Senders, *, whole_answers: bool) -> Any:
    """A `Client` with these senders, and with everything else of `client`'s."""
    unary, streaming = _names(client, whole_answers)
    astream = senders.astream
    if not streaming.endswith(_CONTINUED):
        astream = functools.partial(_awaitable, astream)
    result = _borrowed(client, {unary: senders.send, streaming: senders.stream})
    result._aio = _borrowed(client.aio, {unary: senders.asend, streaming: astream})
    return result


def transport_of(client: Any) -> Any:
    """The SDK's object with `request` and `async_request`, through which `models` send."""
    return client.models._api_client


def original_of(client: Any) -> Any:
    return vars(client).get("_original", client)


def _names(client: Any, whole_answers: bool) -> tuple[str, str]:
    continues = whole_answers and hasattr(client.models, f"_generate_content{_CONTINUED}")
    suffix = _CONTINUED if continues else ""
    return f"_generate_content{suffix}", f"_generate_content_stream{suffix}"


def _borrowed(client: Any, methods: dict[str, Any]) -> Any:
    models = _copy(client.models, type(client.models), **methods)
    return _copy(client, _never_closing(client.__class__), _original=client, _models=models)


def _copy(original: Any, as_type: type, **changes: Any) -> Any:
    result: Any = object.__new__(as_type)
    result.__dict__ = vars(original) | changes
    return result


@functools.lru_cache(maxsize=16)
def _never_closing(client_type: type) -> type:
    """A subclass that does not close the original's connections when a stand-in is collected."""
    return type(client_type.__name__, (client_type,), {"__del__": lambda _: None})


async def _iterated(begin: Callable[..., Any], **request: Any) -> AsyncGenerator[Any, None]:
    async with aclosing(await begin(**request)) as chunks:
        async for chunk in chunks:
            yield chunk


async def _awaitable(stream: Callable[..., Any], **request: Any) -> Any:
    return stream(**request)
