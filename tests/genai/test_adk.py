import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.cookbook.recipes import COOKBOOK
from tests.names import FLASH

HAS_ADK = bool(find_spec("google.adk"))


def run_recipe():
    command = [sys.executable, COOKBOOK / "adk_agent.py"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not HAS_ADK, reason="needs google-adk")
def test_the_agent_finishes_on_flash_and_runs_its_tool_once():
    result = run_recipe()
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("track_parcel(1042) ran") == 1
    assert f"using {FLASH} instead.\nYour parcel is on the van" in result.stdout


@pytest.mark.skipif(HAS_ADK, reason="google-adk is installed")
def test_without_adk_the_recipe_says_what_to_install():
    assert "pip install google-adk" in run_recipe().stderr
