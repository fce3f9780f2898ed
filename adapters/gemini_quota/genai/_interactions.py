"""`client.interactions`, with `create` guarded."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from google.genai import Client

from gemini_quota import QuotaGuard
from gemini_quota._integration import project_of
from gemini_quota.genai._exchange import Model
from gemini_quota.genai._interactions_origins import origin_of

if TYPE_CHECKING:
    from gemini_quota.genai._interactions_create import Creation


class Interactions:
    """Stands in for the SDK's resource, to which it leaves every method but `create`."""

    def __init__(self, client: Client, fallbacks: Sequence[Model], guard: QuotaGuard) -> None:
        self._client, self._fallbacks, self._guard = client, fallbacks, guard

    def create(self, **arguments: Any) -> Any:
        return self._creation(arguments).create()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("get", "cancel", "delete"):
            return partial(self._in_its_project, name)
        return getattr(self._resource(self._client), name)

    def _in_its_project(self, method: str, id: str, **options: Any) -> Any:
        """An interaction that fell back to another project exists only there."""
        origin = origin_of(id)
        clients = self._client, *(model.client for model in self._fallbacks)
        owners = (each for each in clients if origin and project_of(each) == origin.project)
        return getattr(self._resource(next(owners, self._client)), method)(id, **options)

    def _resource(self, client: Client) -> Any:
        return client.interactions

    def _creation(self, arguments: dict[str, Any]) -> "Creation":
        # The SDK's types for this API are slow to import, so the SDK too waits for their first use.
        from gemini_quota.genai._interactions_create import Creation

        return Creation(self._client, self._fallbacks, self._guard, arguments)


class AsyncInteractions(Interactions):
    async def create(self, **arguments: Any) -> Any:
        return await self._creation(arguments).acreate()

    def _resource(self, client: Client) -> Any:
        return client.aio.interactions
