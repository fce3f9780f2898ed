import pytest

from gemini_quota import QuotaGuard
from gemini_quota._report import log
from tests.frameworks import INSTALLED, Genai
from tests.names import FLASH


@pytest.fixture(autouse=True)
def no_earlier_warnings(monkeypatch):
    monkeypatch.setattr(log, "_warned", {})


@pytest.fixture(params=[*INSTALLED, Genai])
def framework(request):
    return request.param


@pytest.fixture
def events():
    return []


@pytest.fixture
def guard(clock, events):
    return QuotaGuard(clock=clock, on_event=events.append)


@pytest.fixture
def app(gemini, guard):
    """The bare client, for tests of what no framework takes part in."""
    return Genai(guard, [FLASH])
