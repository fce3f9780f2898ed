import subprocess
import sys
from pathlib import Path

import pytest

HANGS = """
import threading, pytest

@pytest.fixture
def stuck():
    yield
    threading.Event().wait()

def test_teardown(stuck):
    assert False

def test_exit():
    threading.Thread(target=threading.Event().wait).start()
"""


@pytest.mark.parametrize(
    ("test", "where"), [("test_teardown", "stuck"), ("test_exit", "_shutdown")]
)
def test_a_run_that_hangs_after_a_test_fails_and_says_where(tmp_path, test, where):
    (tmp_path / "test_hangs.py").write_text(HANGS)
    options = "--disable-plugin-autoload -p tests.watchdog -o faulthandler_timeout=8"
    command = [
        sys.executable,
        "-m",
        "pytest",
        *options.split(),
        f"{tmp_path}/test_hangs.py::{test}",
    ]
    result = subprocess.run(
        command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, check=False
    )
    assert result.returncode == 1
    assert f"in {where}" in result.stderr
