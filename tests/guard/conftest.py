import pytest

from gemini_quota import QuotaGuard
from tests import traffic
from tests.frameworks import Genai, LangChain, LlamaIndex
from tests.names import FLASH, PRO

# The other files test the core, which a third framework would only run once more.
WITH_BARE_CLIENT = ("test_call_paths", "test_remedies")


def pytest_generate_tests(metafunc):
    if "framework" in metafunc.fixturenames:
        bare = [Genai] if metafunc.definition.path.stem in WITH_BARE_CLIENT else []
        metafunc.parametrize("framework", [LangChain, LlamaIndex, *bare])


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
