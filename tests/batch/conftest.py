import pytest

from langchain_gemini_quota import QuotaAwareChatModel
from tests.batch.rows import BATCH, FLASH


@pytest.fixture
def gemini(gemini, tmp_path):
    """Each answer is its prompt in capitals, so that a test sees whose answer it got."""
    gemini.reply = lambda request: request.text.upper()
    gemini.batch.seconds = 20
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEMINI_QUOTA_HOME", str(tmp_path / "home"))
        yield gemini


@pytest.fixture
def llm(gemini, guard):
    return QuotaAwareChatModel(model=BATCH, guard=guard)


@pytest.fixture
def with_fallback(gemini, guard):
    return QuotaAwareChatModel(models=[BATCH, FLASH], guard=guard)
