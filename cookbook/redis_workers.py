"""Let a fleet of workers hit each limit once, by sharing a ledger on Redis.

What one worker learns, the others know at once, and so does a worker that starts later. If Redis
goes away, each goes on from its own memory. Needs `gemini-quota[redis]`.

The simulation starts its own `redis-server`. `--live` uses the one at $REDIS_URL.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager

from _simulator import free_port, show_decisions, simulator_or_live

from gemini_quota import QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel


def shared_guard() -> QuotaGuard:
    # Quota belongs to a project. Naming it joins workers that hold different keys of that project.
    return QuotaGuard(store=os.environ["REDIS_URL"], pool="my-project")


def work(name: str) -> str:
    guard = shared_guard()
    llm = QuotaAwareChatModel(models=["gemini-pro-latest", "gemini-flash-latest"], guard=guard)
    with guard.track() as events:
        for n in range(4):
            llm.invoke(f"Give {name} fact number {n} about tides, in one sentence.")

    answers = Counter(event.model for event in events if event.type == "answer")
    refusals = sum(event.type == "refusal" for event in events)
    return f"{name}: {refusals} refused, " + ", ".join(f"{n} by {m}" for m, n in answers.items())


def print_status() -> None:
    """The same as `gemini-quota status --store $REDIS_URL`."""
    for status in shared_guard().status("my-project"):
        until = f" until {status.reopens_at:%H:%M} UTC ({status.kind})" if status.reopens_at else ""
        print(f"Redis says: {status.model} is {status.state}{until}")


# The rest starts Redis and the workers.


def run_workers(*names: str) -> None:
    fresh = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(names), fresh, initializer=show_decisions) as processes:
        accounts = list(processes.map(work, names))
    print(*accounts, sep="\n", flush=True)


@contextmanager
def own_redis() -> Iterator[str]:
    if not shutil.which("redis-server"):
        sys.exit("This simulation needs redis-server on the PATH. Install Redis and run it again.")
    port = free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Ready to accept" in line for line in server.stdout):
                sys.exit("redis-server did not start.")
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.terminate()


if __name__ == "__main__":
    with (
        simulator_or_live({"gemini-pro-latest": Quota(rpd=3)}, real_time=True) as run,
        ExitStack() as stack,
    ):
        if not run.live:
            os.environ["REDIS_URL"] = stack.enter_context(own_redis())
        elif not os.environ.get("REDIS_URL"):
            sys.exit("--live needs your Redis too. Set REDIS_URL, as in redis://localhost:6379/0.")
        run_workers("worker 1", "worker 2")
        print_status()
        run_workers("late worker")
