"""The variables that point Google's SDK, and so both frameworks, at a simulator."""

import functools
import os
import shutil
import tempfile
from collections.abc import Mapping
from multiprocessing.util import Finalize


def variables(url: str, api_key: str) -> dict[str, str | None]:
    """The variables and their values. One whose value is `None` must be unset."""
    return {
        "GOOGLE_GEMINI_BASE_URL": url,
        "GOOGLE_VERTEX_BASE_URL": url,
        "GOOGLE_API_KEY": api_key,
        "GEMINI_QUOTA_HOME": _state_directory(),
        "GEMINI_API_KEY": None,
    }


@functools.cache
def _state_directory() -> str:
    """A folder for this process's ledgers, which keeps simulated spending out of the user's own."""
    folder = tempfile.mkdtemp(prefix="gemini-quota-")
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=-1)  # No forked child runs this.
    return folder


def apply(changes: Mapping[str, str | None]) -> dict[str, str | None]:
    """Change the environment. Returns the changes that undo this."""
    before = {name: os.environ.get(name) for name in changes}
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    return before
