import pytest

from gemini_quota import QuotaGuard
from tests import traffic
from tests.frameworks import LangChain, LlamaIndex
from tests.names import FLASH, PRO


@pytest.fixture(params=[LangChain, LlamaIndex])
def framework(request):
    return request.param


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
