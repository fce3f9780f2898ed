import pytest
from google import genai
from google.oauth2.credentials import Credentials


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
