"""A client whose models send through another transport. This file uses the SDK's private names."""

from typing import Any

from gemini_quota._sdk.stand_in import _borrowed


class Transport:
    """Stands in for a client's API client. A subclass overrides the methods that send."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self.client._api_client, name)

    def final_body(self, path: str, body: Any, options: Any) -> Any:
        """The JSON that the SDK would send: with the user's `extra_body`, without its own notes."""
        return self.client._api_client._build_request("post", path, body, options).data


def with_transport(transport: Transport) -> Any:
    """A `Client` that builds requests and parses replies as usual, but sends with `transport`."""
    result = _borrowed(transport.client, {"_api_client": transport})
    result._aio = _borrowed(transport.client.aio, {"_api_client": transport})
    for models in (result.models, result.aio.models):
        # A tracer's patch calls the original client, and so would send past the transport.
        for name in ("generate_content", "generate_content_stream", "embed_content"):
            vars(models).pop(name, None)
    return result
