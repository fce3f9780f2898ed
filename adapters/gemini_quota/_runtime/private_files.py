"""Creating files that only their user can read."""

import os
from contextlib import suppress
from pathlib import Path


def create_private(path: str | os.PathLike[str]) -> None:
    """Create an empty file with mode 0600, and its missing folders with mode 0700.

    A file or folder that exists is left as it is. SQLite gives its side files the mode of the
    database, so it is enough to call this before connecting.
    """
    file = Path(path).resolve()
    # `mkdir(parents=True)` would give the mode to the innermost folder only.
    for folder in reversed(file.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        file.touch(mode=0o600, exist_ok=False)
