"""One file knows the SDK's private names, and no wrapper is built if one of them is missing."""

import re
from pathlib import Path
from pkgutil import resolve_name

import pytest
from google import genai

import gemini_quota
from gemini_quota.genai import quota_aware
from langchain_gemini_quota import QuotaAwareEmbeddings
from tests.frameworks import INSTALLED, Genai
from tests.names import EMBEDDING, PRO

NAMES = [
    ("models:Models", "_generate_content_with_continuation"),
    ("models:AsyncModels", "_generate_content_stream_with_continuation"),
    ("_api_client:BaseApiClient", "_build_request"),
    ("_api_client:BaseApiClient", "_async_request"),
    ("_api_client:BaseApiClient", "request_streamed"),
    ("_api_client:HttpResponse", "_iter_response_stream"),
    ("_gaos.basesdk:BaseSDK", "do_request"),
]


@pytest.mark.parametrize(("holder", "name"), NAMES)
def test_a_missing_name_stops_every_wrapper_from_being_built(
    gemini, guard, monkeypatch, holder, name
):
    monkeypatch.delattr(resolve_name(f"google.genai.{holder}"), name)
    builders = [lambda app=app: app(guard, [PRO]) for app in (Genai, *INSTALLED)]
    for build in *builders, lambda: QuotaAwareEmbeddings(model=EMBEDDING):
        with pytest.raises(ImportError, match=rf"{name}.*google-genai>=2\.30"):
            build()
    assert not gemini.requests


def test_the_interactions_api_is_checked_again_at_its_first_use(gemini, monkeypatch):
    client = quota_aware(genai.Client())
    monkeypatch.delattr(resolve_name("google.genai._gaos.basesdk:BaseSDK"), "do_request")
    with pytest.raises(ImportError, match="do_request"):
        client.interactions.create(model=PRO, input="Hello")


def test_only_the_seam_uses_them():
    private = re.compile(r"_api_client|_gaos|_transformers|_generate_content|\._http_options")
    root = Path(gemini_quota.__file__).parents[2]
    files = [
        file for folder in ("adapters", "integrations") for file in (root / folder).rglob("*.py")
    ]
    users = [
        f.name for f in files if "testing" not in f.parts and private.search(f.read_text("utf-8"))
    ]
    assert users == ["seam.py"]
