import os
from contextlib import ExitStack

import pytest

from tests.cookbook.recipes import COOKBOOK
from tests.programs import Program


@pytest.fixture
def workdir(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def start(workdir):
    """Starts a recipe as a user would. Neither it nor its workers can reach another host."""

    def start(name, *arguments, **variables):
        environment = os.environ | variables
        # A recipe has to find the vocabulary for itself.
        environment.pop("TIKTOKEN_CACHE_DIR", None)
        program = Program(COOKBOOK / f"{name}.py", *arguments, cwd=workdir, env=environment)
        return stack.enter_context(program)

    with ExitStack() as stack:
        yield start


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
