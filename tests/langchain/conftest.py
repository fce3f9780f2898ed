import pytest
from langchain_core.globals import set_llm_cache

from langchain_gemini_quota import QuotaAwareChatModel
from tests.langchain.parts import needs_interactions
from tests.names import FLASH, PRO


@pytest.fixture(autouse=True)
def no_global_cache():
    yield
    set_llm_cache(None)


@pytest.fixture
def chat(gemini, guard):
    """Makes a guarded model: Pro then Flash, unless others are given."""

    def make(*models, guard=guard, **settings):
        return QuotaAwareChatModel(models=models or [PRO, FLASH], guard=guard, **settings)

    return make


@pytest.fixture(
    params=[
        pytest.param({}, id="generateContent"),
        pytest.param({"use_interactions_api": True}, id="interactions", marks=needs_interactions),
    ]
)
def api(request):
    """The settings that choose each of Gemini's two APIs."""
    return request.param
