import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.cookbook.recipes import COOKBOOK


@pytest.fixture
def workdir(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def start(tmp_path, workdir):
    """Starts a recipe as a user would. Neither it nor its workers can reach another host."""
    other_hosts = tmp_path / "other_hosts.log"
    other_hosts.touch()

    def start(name, *arguments, **variables):
        environment = os.environ | variables
        environment["PYTHONPATH"] = str(Path(__file__).parent / "loopback_only")
        environment["OTHER_HOSTS_LOG"] = str(other_hosts)
        # A recipe has to find the vocabulary for itself.
        environment.pop("TIKTOKEN_CACHE_DIR", None)
        process = subprocess.Popen(
            [sys.executable, COOKBOOK / f"{name}.py", *arguments],
            cwd=workdir,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(_kill_if_running, process)
        return process

    with ExitStack() as stack:
        yield start
    assert other_hosts.read_text() == ""


def _kill_if_running(process):
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def run(start):
    """The output of a recipe that succeeds, with nothing on stderr unless that is expected."""

    def run(name, *arguments, quiet=True, **variables):
        process = start(name, *arguments, **variables)
        output, errors = process.communicate()
        assert process.returncode == 0, errors
        assert not (quiet and errors), errors
        return output

    return run
