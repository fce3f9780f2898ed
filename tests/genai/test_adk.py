"""tests/cookbook and .ci/check-install run the recipe with ADK."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cookbook.recipes import COOKBOOK


@pytest.mark.skipif(bool(find_spec("google.adk")), reason="google-adk is installed")
def test_without_adk_the_recipe_says_what_to_install():
    command = [sys.executable, COOKBOOK / "adk_agent.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "pip install google-adk" in result.stderr
