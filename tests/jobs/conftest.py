import pytest

from gemini_quota import QuotaGuard
from tests.frameworks import INSTALLED, Genai
from tests.names import FLASH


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
