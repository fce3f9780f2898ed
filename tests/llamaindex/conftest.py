from pathlib import Path

import certifi
import pytest
from llama_index.core import Settings
from llama_index.llms.gemini_quota import QuotaAwareLLM

from tests.names import FLASH, PRO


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
def settings():
    before = dict(vars(Settings))
    yield Settings
    vars(Settings).clear()
    vars(Settings).update(before)


@pytest.fixture
def llm(gemini, guard):
    return QuotaAwareLLM(models=[PRO, FLASH], guard=guard)
