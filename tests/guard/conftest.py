import pytest

from gemini_quota import QuotaGuard
from tests import traffic
from tests.frameworks import Genai, LangChain, LlamaIndex
from tests.names import FLASH, PRO

# The other files test what lies below the wire, which each framework would only run once more.
OTHER_INTEGRATIONS = {
    "test_call_paths": [LlamaIndex, Genai],
    "test_remedies": [LlamaIndex, Genai],
    "test_deadlines": [LlamaIndex],
    "test_events": [LlamaIndex],
}


def pytest_generate_tests(metafunc):
    if "framework" in metafunc.fixturenames:
        others = OTHER_INTEGRATIONS.get(metafunc.definition.path.stem, [])
        metafunc.parametrize("framework", [LangChain, *others])


@pytest.fixture
def app(framework, gemini, clock):
    """Makes a wrapper in each framework, with a guard of its own."""

    def make(models=(PRO, FLASH), settings=None, **options):
        return framework(QuotaGuard(clock=clock, **options), list(models), **settings or {})

    return make


@pytest.fixture
def project(clean_environment):
    with traffic.project() as project:
        yield project
