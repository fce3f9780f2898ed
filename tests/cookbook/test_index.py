import re
from pathlib import Path

import pytest

from tests.cookbook.recipes import COOKBOOK, RECIPES


def test_index_links_every_recipe_and_no_other():
    linked = re.findall(r"\]\((\w+)\.py\)", (COOKBOOK / "README.md").read_text())
    assert sorted(linked) == RECIPES


def test_every_recipe_is_run_on_the_simulator():
    tests = (Path(__file__).parent / "test_simulated.py").read_text()
    assert sorted(set(re.findall(r'run\("(\w+)"', tests))) == RECIPES


@pytest.mark.parametrize("name", RECIPES)
def test_recipe_imports_only_public_modules(name):
    assert not re.search(r"gemini_quota[\w.]*\._", (COOKBOOK / f"{name}.py").read_text())
