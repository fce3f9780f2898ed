"""A forked child inherits locks and connections, but not the threads that were using them."""

import os
import threading
from collections.abc import Callable


def on_fork(
    *,
    child: Callable[[], object],
    before: Callable[[], object] = lambda: None,
    parent: Callable[[], object] = lambda: None,
) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)


def fork_safe_lock() -> threading.Lock:
    """A lock for a module. A fork waits for it, so that no child finds it held."""
    lock = threading.Lock()
    on_fork(before=lock.acquire, parent=lock.release, child=lock.release)
    return lock
