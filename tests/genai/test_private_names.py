"""When a new release of the SDK breaks `_sdk/`, the test that fails here names the cause."""

import inspect
from pathlib import Path

import pytest
from google import genai
from google.genai import _transformers, models

from gemini_quota import _sdk
from tests.private_names import foreign_private_names


@pytest.mark.parametrize("holder", [models.Models, models.AsyncModels])
@pytest.mark.parametrize("name", ["_generate_content", "_generate_content_stream"])
@pytest.mark.parametrize("suffix", ["", "_with_continuation"])
def test_private_sender_keeps_its_parameters(holder, name, suffix):
    parameters = inspect.signature(getattr(holder, name + suffix)).parameters
    assert list(parameters) == ["self", "model", "contents", "config"]


@pytest.mark.parametrize("name", ["_api_client", "_models", "_aio"])
def test_client_keeps_its_attribute(gemini, name):
    assert name in vars(genai.Client())


def test_async_client_keeps_its_models_attribute(gemini):
    assert "_models" in vars(genai.Client().aio)


@pytest.mark.parametrize(
    "name", ["vertexai", "project", "location", "api_key", "_http_options", "_build_request"]
)
def test_api_client_keeps_its_attribute(gemini, name):
    assert hasattr(genai.Client()._api_client, name)


@pytest.mark.parametrize("name", ["t_content", "t_contents"])
def test_transformers_keep_their_function(name):
    assert callable(getattr(_transformers, name))


def test_every_private_name_is_checked_here():
    used, checked = foreign_private_names(_sdk), Path(__file__).read_text("utf-8")
    assert {file for file, names in used.items() if names} == {
        "client.py",
        "contents.py",
        "stand_in.py",
        "transport.py",
    }
    assert {name for name in set().union(*used.values()) if name not in checked} == set()
