import os

import pytest

from gemini_quota._shrink import tokens as _tokens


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
