"""Runs a recipe on the simulator, or with `--live` on Gemini. Your app needs none of this."""

import argparse
import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gemini_quota.testing import FakeGemini, Quota, VirtualClock, VirtualLoop


@dataclass(frozen=True)
class Run:
    live: bool
    clock: VirtualClock | None = None
    """For `QuotaGuard(clock=...)`. `None` is real time."""

    def let_pass(self, seconds: float) -> None:
        """Time between a simulation's calls. A live run goes straight on."""
        if self.clock:
            self.clock.advance(seconds)


@contextmanager
def simulator_or_live(
    quotas: dict[str, Quota] | None = None, *, real_time: bool = False, **settings: Any
) -> Iterator[Run]:
    """The settings are `FakeGemini`'s. A virtual clock serves one process only."""
    options = _command_line()
    show_decisions()
    with ExitStack() as stack:
        if options.dir:
            options.dir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(chdir(options.dir))
        elif not options.live:
            stack.enter_context(chdir(stack.enter_context(TemporaryDirectory())))

        if options.live:
            _use_bundled_vocabulary()
            yield Run(live=True)
            return

        stay_offline()
        clock = None if real_time else VirtualClock()
        print("This is a simulation: its limits and answers are made up. --live uses Gemini.\n")
        with FakeGemini(quotas, clock=clock, **settings) as gemini:
            yield Run(live=False, clock=clock)
        tally = f"\nSimulator: {len(gemini.answered):,} answered, {len(gemini.refused):,} refused"
        if clock and clock.elapsed:
            tally += f", {clock.elapsed:,.0f} s skipped on a virtual clock"
        print(f"{tally}.")


def run_async(
    main: Callable[[], Coroutine[Any, Any, None]],
    quotas: dict[str, Quota] | None = None,
    **settings: Any,
) -> None:
    """For async recipes, whose simulation runs on a virtual event loop and needs no `clock=`."""
    with (
        simulator_or_live(quotas, real_time=True, **settings) as run,
        asyncio.Runner(loop_factory=None if run.live else VirtualLoop) as runner,
    ):
        runner.run(main())
        if not run.live:
            print(f"\nThat took {runner.get_loop().elapsed:,.0f} s of virtual time.")


def show_decisions() -> None:
    """Put the guard's warnings among the recipe's own lines."""
    logging.basicConfig(stream=sys.stdout, format="  [%(name)s] %(message)s")


def stay_offline() -> None:
    """Keep the user's own project, store, tracing and proxy out of a simulation."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GEMINI_", "LANGSMITH_", "LANGCHAIN_")):
            del os.environ[name]
    os.environ["no_proxy"] = "*"
    _use_bundled_vocabulary()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _use_bundled_vocabulary() -> None:
    """tiktoken would download it. Without tiktoken, the guard cuts by estimated length."""
    with suppress(metadata.PackageNotFoundError):
        core = metadata.distribution("llama-index-core")
        cache = Path(str(core.locate_file("llama_index/core/_static/tiktoken_cache")))
        if cache.is_dir():
            os.environ["TIKTOKEN_CACHE_DIR"] = str(cache)
            return
    sys.modules["tiktoken"] = None


def _command_line() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--live", action="store_true", help="call Gemini, with $GOOGLE_API_KEY")
    parser.add_argument(
        "--dir",
        type=Path,
        help="where files are kept (default: a temporary directory; with --live, the current one)",
    )
    options = parser.parse_args()
    if options.live and not (os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY")):
        sys.exit(
            "--live needs a key. Set GOOGLE_API_KEY to one from https://aistudio.google.com/apikey,"
            "\nor leave out --live to run on the simulator."
        )
    return options
