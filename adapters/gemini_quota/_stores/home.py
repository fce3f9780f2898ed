"""Where the package keeps the files that the user has not named."""

import functools
import os
from pathlib import Path

from platformdirs import user_state_path

HOME_VARIABLE = "GEMINI_QUOTA_HOME"


def state_directory() -> Path:
    """The folder that `$GEMINI_QUOTA_HOME` names, or else one in the user's state directory."""
    return _directory(os.environ.get(HOME_VARIABLE), os.environ.get("XDG_STATE_HOME"))


@functools.cache
def _directory(named: str | None, _xdg_state_home: str | None) -> Path:
    if named:
        return Path(named).expanduser().absolute()
    return user_state_path("gemini-quota", appauthor=False)
