"""A contender's process. It reads a job from each line of input, and writes a line of result.

It runs in the peers' environments too, so it imports only the standard library and the simulator.
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import asdict
from importlib import import_module
from typing import Any

from benchmarks import trial
from benchmarks.callers import SHORT, WARM_UP_MODEL, prompt, work_through
from benchmarks.contenders import Client, Contender
from benchmarks.player import Player
from benchmarks.workloads import WORKLOADS, chat_and_batch


class Jobs:
    def __init__(self, loop: asyncio.Runner) -> None:
        self._loop = loop
        self._clients: list[Client] = []
        self._prompts: list[str] = []

    def build(self, contender: list[Any], models: list[str]) -> None:
        _, _, module, _, options = Contender(*contender)
        build = import_module(f"benchmarks.contenders.{module}").build
        # Every contender leaves some of its imports until its first call.
        self._loop.run(build([WARM_UP_MODEL]).acall(prompt(0)))
        self._clients.append(build(models, **dict(options)))
        gc.collect()

    def trial(self, key: str, contender: list[Any], seed: int) -> dict[str, Any]:
        """Run a trial in a fork, so that runs share imports but nothing that they have learned."""
        # Whoever draws jitter from the system has to follow the seed as well.
        random.SystemRandom.random = lambda _: random.random()
        who = Contender(*contender)
        import_module(f"benchmarks.contenders.{who.module}")
        # Times are virtual here, so collecting garbage less often changes no figure.
        gc.freeze()
        gc.set_threshold(50_000)
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as fork:
            return fork.submit(_trial, key, who, seed).result()

    def play_apart(
        self, contender: list[Any], minutes: float, stream: int, start: float
    ) -> dict[str, Any]:
        workload = chat_and_batch(minutes)
        traffic, arrivals = workload.traffic[stream], workload.arrivals(seed=0)[stream]
        build = import_module(f"benchmarks.contenders.{Contender(*contender).module}").build
        client = build(list(workload.models), guard=traffic.guard and traffic.guard())
        player = Player(start, horizon=120 * minutes + 120)
        return asdict(self._loop.run(player.play(client, traffic, arrivals)))

    def build_paced(self, limit: int) -> None:
        # It needs the guard, which the peers' environments cannot import.
        from benchmarks.paced import Paced

        self._paced = Paced(limit)
        self._loop.run(self._paced.warm_up())

    def call_at(self, times: list[float]) -> dict[str, Any]:
        return self._loop.run(self._paced.call_at(times))

    def time_crowd(self, name: str, **arguments: Any) -> float:
        # It needs the guard, which the peers' environments cannot import.
        from benchmarks import crowds

        return getattr(crowds, name)(**arguments)

    def write_prompts(self, numbers: list[int], tokens: int = SHORT) -> None:
        self._prompts = [prompt(number, tokens) for number in numbers]

    def work_through(self, callers: int) -> int:
        [client] = self._clients
        return self._loop.run(work_through(client, self._prompts, callers))

    def time_calls(self, sync: bool) -> list[list[float]]:
        """For each client, the seconds that each prompt took. The clients alternate."""
        samples: list[list[float]] = [[] for _ in self._clients]
        turns = list(zip(self._clients, samples, strict=True))
        for text in self._prompts:
            for client, own in turns:
                own.append(_time(client, text) if sync else self._loop.run(_atime(client, text)))
            turns.reverse()
        return samples

    def time_threads(self, threads: int) -> list[float]:
        """For each client, the seconds that all the prompts took, divided by their number."""
        seconds = []
        for client in self._clients:
            with ThreadPoolExecutor(threads) as pool:
                start = time.perf_counter()
                list(pool.map(client.call, self._prompts))
                seconds.append((time.perf_counter() - start) / len(self._prompts))
        return seconds

    def resident_bytes(self) -> int:
        return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())]))


def _trial(key: str, contender: Contender, seed: int) -> dict[str, Any]:
    return asdict(trial.run(WORKLOADS[key], contender, seed))


def _time(client: Client, text: str) -> float:
    start = time.perf_counter()
    client.call(text)
    return time.perf_counter() - start


async def _atime(client: Client, text: str) -> float:
    start = time.perf_counter()
    await client.acall(text)
    return time.perf_counter() - start


def main() -> None:
    # Some contenders print, and each would pay a different price for its logging.
    results, sys.stdout = sys.stdout, sys.stderr
    logging.disable()
    with asyncio.Runner() as loop:
        jobs = Jobs(loop)
        for line in sys.stdin:
            job, arguments = json.loads(line)
            print(json.dumps(getattr(jobs, job)(**arguments)), file=results, flush=True)


if __name__ == "__main__":
    main()
