"""The SDK client beneath LlamaIndex's Gemini model and its embeddings."""

from typing import Any

from google.genai.types import HttpOptions


def timeout_of(client: Any, http_options: Any) -> float | None:
    """The user's timeout in seconds: the request's, else the client's."""
    milliseconds = _plain(http_options).get("timeout") or client._api_client._http_options.timeout
    return milliseconds / 1000 if milliseconds else None


def one_request(client: Any, http_options: Any, timeout: float) -> dict[str, Any]:
    """The user's options for a request, with a timeout and without the SDK's retries."""
    options = _plain(http_options) | {"timeout": int(timeout * 1000)}
    # The SDK retries only if asked to, and a request's own retry options are slow to apply.
    if "retry_options" in options or client._api_client._http_options.retry_options:
        options["retry_options"] = {"attempts": 1}
    return options


def _plain(http_options: Any) -> dict[str, Any]:
    if not http_options:
        return {}
    options = HttpOptions.model_validate(http_options)
    return {name: value for name, value in options if value is not None}
