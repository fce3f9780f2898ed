"""What a `google.genai.Client` has resolved from its arguments and the environment.

The client has no public way to ask for that, so this file reads its private attributes.
"""

import hashlib
from typing import Any

from gemini_quota._values.route import Project


def project_of(client: Any) -> Project:
    api, url = client._api_client, default_http_options(client).base_url or ""
    endpoint = f"{'vertex' if api.vertexai else 'gemini'} {url.rstrip('/')}"
    identity = f"{api.project}/{api.location}" if api.vertexai and api.project else api.api_key
    return Project(
        _fingerprint(endpoint), _fingerprint(f"{endpoint} {identity}"), bool(api.vertexai)
    )


def is_vertex(client: Any) -> bool:
    return bool(client._api_client.vertexai)


def default_http_options(client: Any) -> Any:
    return client._api_client._http_options


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
