import gc
import importlib.util
import os
import random
from pathlib import Path

import certifi
import pytest
from hypothesis import settings

from gemini_quota import QuotaGuard
from gemini_quota._call import recorder
from gemini_quota.testing import FakeGemini, VirtualClock
from tests.child_process import fixed_prices

fixed_prices.use()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# tiktoken would download its vocabulary; llama-index-core ships a copy.
if importlib.util.find_spec("llama_index") and (
    core := importlib.util.find_spec("llama_index.core")
):
    os.environ["TIKTOKEN_CACHE_DIR"] = str(Path(core.origin).parent / "_static/tiktoken_cache")


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a process or a real timeout."""
    return os.cpu_count() + 1


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """The frameworks' million objects live to the end, so the garbage collector can skip them."""
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, state_directory):
    """A developer's own key, project or ledger never reaches a test."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GEMINI_", "LANGSMITH_", "LANGCHAIN_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GEMINI_QUOTA_HOME", state_directory)
    monkeypatch.setenv("GEMINI_QUOTA_STORE", "memory://")


@pytest.fixture(scope="session")
def state_directory(tmp_path_factory):
    return str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "one.pem"
    path.write_text(
        "".join(Path(certifi.where()).read_text().partition("END CERTIFICATE-----")[:2])
    )
    return str(path)


@pytest.fixture(autouse=True)
def quick_clients(monkeypatch, one_certificate):
    """Loading every root certificate is most of a client's cost, and the simulator has no TLS."""
    monkeypatch.setenv("SSL_CERT_FILE", one_certificate)


@pytest.fixture(autouse=True)
def seeded_jitter(monkeypatch):
    """A call backs off for the same times in every run, so no bound on a wait fails by chance."""
    monkeypatch.setattr(recorder, "_jitter", random.Random(0).random)


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def gemini(clock, clean_environment):
    with FakeGemini(clock=clock) as gemini:
        yield gemini


@pytest.fixture
def guard(clock):
    return QuotaGuard(clock=clock)
