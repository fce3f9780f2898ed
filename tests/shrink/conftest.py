import os

import pytest

from gemini_quota import QuotaGuard
from gemini_quota._shrink import tokens as _tokens
from tests.names import PRO
from tests.shrink.apps import APPS, press


@pytest.fixture(scope="session")
def tiktoken_encode():
    if "TIKTOKEN_CACHE_DIR" not in os.environ:
        pytest.skip("needs the vocabulary that llama-index-core ships")
    import tiktoken

    return tiktoken.get_encoding("cl100k_base").encode_ordinary


@pytest.fixture(scope="module", params=["estimate", "tiktoken"])
def either_counter(request):
    encode = request.getfixturevalue("tiktoken_encode") if request.param == "tiktoken" else None
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tokens, "_encode", encode)
        yield


@pytest.fixture(params=APPS)
def framework(request):
    return request.param


@pytest.fixture
def pressed(framework, gemini, clock):
    """Makes an app in each integration that is under one step of spend pressure."""

    def make(**options):
        app = framework(QuotaGuard(clock=clock, **options), [PRO])
        press(gemini, app)
        return app

    return make
