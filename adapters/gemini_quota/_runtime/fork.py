"""A forked child inherits locks and connections, but not the threads that were using them."""

import os
from collections.abc import Callable


def on_fork(
    *,
    child: Callable[[], object],
    before: Callable[[], object] = lambda: None,
    parent: Callable[[], object] = lambda: None,
) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_parent=parent, after_in_child=child)
