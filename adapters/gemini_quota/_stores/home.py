"""Where the package keeps the files that the user has not named."""

import os
from pathlib import Path

from platformdirs import user_state_path

HOME_VARIABLE = "GEMINI_QUOTA_HOME"


def state_directory() -> Path:
    """The folder that `$GEMINI_QUOTA_HOME` names, or else one in the user's state directory."""
    if named := os.environ.get(HOME_VARIABLE):
        return Path(named).expanduser().absolute()
    return user_state_path("gemini-quota", appauthor=False)
