import pytest
from google import genai

from gemini_quota.genai import quota_aware
from tests.names import FLASH


@pytest.fixture
def client(gemini, guard):
    return quota_aware(genai.Client(), fallbacks=[FLASH], guard=guard)
