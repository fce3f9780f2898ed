"""A client whose requests go through a guard."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from google.genai import Client

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    Senders,
    adopt,
    arun,
    astream,
    check_model,
    chosen_guard,
    original_of,
    project_of,
    run,
    stand_in,
    stream,
)
from gemini_quota.genai._embedding import aembed_content, embed_content
from gemini_quota.genai._exchange import Generation, Model
from gemini_quota.genai._interactions import AsyncInteractions, Interactions
from gemini_quota.genai._streams import keep_blocks_of_streams


def quota_aware(
    client: Client,
    *,
    fallbacks: Sequence[str | tuple[Client, str]] = (),
    guard: QuotaGuard | None = None,
) -> Client:
    """Return a client like `client`, whose generation, interactions and embeddings are guarded.

    The two share their connections, and `client` is unchanged.

    Args:
        fallbacks: The models to try after the one that a call names. A pair of another client
            and a name is a model of that client's project.
    """
    if not isinstance(client, Client):
        raise TypeError(f"client must be a genai.Client(); got a {type(client).__name__}.")
    if isinstance(fallbacks, str) or not isinstance(fallbacks, Sequence):
        raise TypeError('fallbacks must be a list, as in fallbacks=["gemini-flash-latest"].')
    client, guard = original_of(client), chosen_guard(guard)
    others = [_fallback(client, entry) for entry in fallbacks]
    adopt(guard, project_of(client), [model.name for model in others])
    _warn_if_patched(client)

    def call(way: Any, *, model: str, contents: Any, config: Any = None) -> Any:
        return way(guard, Generation([Model(client, model), *others], contents, config))

    # The guard sits below automatic function calling, so a retry never runs a tool again.
    senders = Senders(*(partial(call, way) for way in (run, arun, stream, astream)))
    guarded = stand_in(client, senders, whole_answers=True)
    keep_blocks_of_streams(guarded)
    guarded.models.embed_content = partial(embed_content, client, guard)
    guarded.aio.models.embed_content = partial(aembed_content, client, guard)
    guarded._interactions = Interactions(client, others, guard)
    guarded.aio._interactions = AsyncInteractions(client, others, guard)
    return cast(Client, guarded)


def _warn_if_patched(client: Client) -> None:
    """A tracer's patched method calls the original client directly, so it bypasses the guard."""
    names = {*vars(client.models), *vars(client.aio.models)}
    if patched := sorted(names & {"generate_content", "generate_content_stream"}):
        warnings.warn(
            f"quota_aware leaves {' and '.join(patched)} unguarded, because the client was "
            "patched, as by a tracer. Patch the guarded one: wrap_gemini(quota_aware(client)).",
            stacklevel=3,
        )


def _fallback(client: Client, entry: object) -> Model:
    pair = (client, entry) if isinstance(entry, str) else entry
    match pair:
        case (Client() as owner, str(name)):
            check_model(name, str)
            return Model(original_of(owner), name)
    raise TypeError(
        'A fallback is a name, or a pair such as (client, "gemini-flash-latest"); '
        f"got a {type(entry).__name__}."
    )
