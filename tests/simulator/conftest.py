import pytest
from google import genai
from google.oauth2.credentials import Credentials

from gemini_quota.testing import FakeGemini, VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def gemini(clock, clean_environment):
    with FakeGemini(clock=clock) as gemini:
        yield gemini


@pytest.fixture
def client(gemini):
    with genai.Client() as client:
        yield client


@pytest.fixture
def vertex(gemini):
    """Makes a Vertex client for a project."""
    return lambda project="one": genai.Client(
        vertexai=True, project=project, location="global", credentials=Credentials("token")
    )
