import importlib
import subprocess
import sys

import pytest

PUBLIC = {
    "gemini_quota": "Budget BudgetStatus Diagnosis Event Forecast Job Kind Limits MemoryStore "
    "ModelStatus Price QuotaError QuotaGuard Shrink classify",
    "gemini_quota.genai": "quota_aware report_of",
    "gemini_quota.hooks": "JsonLines OpenTelemetry",
    "gemini_quota.retry": "retry_if_transient wait_server_delay",
    "gemini_quota.testing": "Conditions Failure FakeGemini Quota Reply Request Spend "
    "VirtualClock VirtualLoop",
    "langchain_gemini_quota": "QuotaAwareChatModel QuotaAwareCompressor QuotaAwareEmbeddings "
    "QuotaMiddleware quota_aware",
    "llama_index.embeddings.gemini_quota": "QuotaAwareEmbedding",
    "llama_index.llms.gemini_quota": "QuotaAwareLLM QuotaAwarePostprocessor QuotaWaitEvent",
}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_these(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert all(hasattr(module, public) for public in module.__all__)


def test_the_core_loads_no_framework_and_nothing_slow():
    loaded = python("import sys, gemini_quota; gemini_quota.QuotaGuard(); print(*sys.modules)")
    roots = {module.split(".")[0] for module in loaded.stdout.split()}
    assert "gemini_quota" in roots
    slow = {"asyncio", "click", "httpx", "pydantic", "redis", "sqlite3", "tiktoken"}
    assert not roots & {"langchain_core", "llama_index", *slow}


@pytest.mark.parametrize(
    ("missing", "code", "fix"),
    [
        ("google.genai", "import gemini_quota.genai", '".[genai]"'),
        ("langchain_google_genai", "import langchain_gemini_quota", '".[langchain]"'),
        ("langchain", "from langchain_gemini_quota import QuotaMiddleware", "install langchain"),
        ("llama_index.core", "import llama_index.llms.gemini_quota", '".[llamaindex]"'),
        ("llama_index.core", "import llama_index.embeddings.gemini_quota", '".[llamaindex]"'),
        ("redis", "import gemini_quota; gemini_quota.QuotaGuard(store='redis://')", '".[redis]"'),
    ],
)
def test_a_missing_extra_names_its_fix(missing, code, fix):
    result = python(f"import sys; sys.modules[{missing!r}] = None; {code}")
    assert fix in result.stderr.splitlines()[-1]
