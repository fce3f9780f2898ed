"""Short forms of the SDK's calls."""

import pytest
from google.genai.errors import APIError

PRO, FLASH = "gemini-pro-latest", "gemini-flash-latest"

ADD = {
    "name": "add",
    "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]},
}


def ask(client, contents="Hello", model=PRO, **config):
    return client.models.generate_content(model=model, contents=contents, config=config)


def stream(client, contents="Hello", model=PRO, **config):
    return client.models.generate_content_stream(model=model, contents=contents, config=config)


def refusal(*args, **kwargs):
    with pytest.raises(APIError) as caught:
        ask(*args, **kwargs)
    return caught.value


def detail(error, name):
    return next(d for d in error.details["error"]["details"] if d["@type"].endswith(name))


def violation(error):
    return detail(error, "QuotaFailure")["violations"][0]
