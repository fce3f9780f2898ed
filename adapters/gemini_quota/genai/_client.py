"""A client whose requests go through a guard."""

from collections.abc import Sequence

from google.genai import Client

from gemini_quota import QuotaGuard
from gemini_quota._integration import (
    GenaiQuotaError,
    Interrupted,
    Invocation,
    Model,
    adopt,
    check_model,
    check_sdk,
    chosen_embedding_model,
    chosen_guard,
    guarded,
    original_of,
    project_of,
)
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
    client, chosen = original_of(client), chosen_guard(guard)
    check_sdk(client)
    others = [_fallback(client, entry) for entry in fallbacks]
    adopt(chosen, others, project_of(client))

    def invocation_for(name: str, api: str) -> Invocation:
        if api == "embeddings":
            return _Call(chosen, [Model.named(client, chosen_embedding_model(name, (), str))])
        # A model that is named twice is asked only once.
        chain: dict[object, Model] = {}
        for model in Model.named(client, name), *others:
            chain.setdefault(model.identity, model)
        return (_Interaction if api == "interactions" else _Call)(chosen, [*chain.values()])

    result = guarded([client, *(model.client for model in others)], invocation_for)
    keep_blocks_of_streams(result)
    return result


class _Call(Invocation):
    error = GenaiQuotaError


class _Interaction(Invocation):
    def __init__(self, guard: QuotaGuard, models: Sequence[Model]) -> None:
        # The SDK's types for this API are slow to import, so the SDK too waits for their first use.
        from gemini_quota.genai import _interaction_error

        super().__init__(guard, models)
        self.error = _interaction_error.InteractionQuotaError
        self._interrupted = _interaction_error.InterruptedQuotaError

    def unwrapped(self, raised: Exception) -> Exception:
        error = super().unwrapped(raised)
        is_both = isinstance(raised, Interrupted) and isinstance(error, self.error)
        return (
            self._interrupted.of(error, raised) if is_both and raised.__cause__ is error else error
        )


def _fallback(client: Client, entry: object) -> Model:
    pair = (client, entry) if isinstance(entry, str) else entry
    match pair:
        case (Client() as owner, str(name)):
            check_model(name, str)
            return Model.named(owner, name)
    raise TypeError(
        'A fallback is a name, or a pair such as (client, "gemini-flash-latest"); '
        f"got a {type(entry).__name__}."
    )
