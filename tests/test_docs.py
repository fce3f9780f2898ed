"""The manual's code runs, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

from gemini_quota.testing import FakeGemini
from tests.programs import Program

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("cookbook/*.md")]


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", list(filter(code_of, PAGES)), ids=name)
def test_a_pages_code_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(code_of(page)))
    with FakeGemini(), Program("page.py", cwd=tmp_path) as program:
        _, errors = program.communicate()
    assert program.returncode == 0, errors


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_within_the_project_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
