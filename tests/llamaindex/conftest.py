import pytest
from llama_index.core import Settings
from llama_index.llms.gemini_quota import QuotaAwareLLM

from tests.llamaindex.app import PROMPT
from tests.names import FLASH, PRO


@pytest.fixture(autouse=True)
def settings():
    before = dict(vars(Settings))
    yield Settings
    vars(Settings).clear()
    vars(Settings).update(before)
    PROMPT.output_parser = None  # LlamaIndex's text program assigns its own to a prompt.


@pytest.fixture
def llm(gemini, guard):
    return QuotaAwareLLM(models=[PRO, FLASH], guard=guard)
