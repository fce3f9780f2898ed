"""`python -m benchmarks.run`: chosen workloads, contenders and seeds, with nothing published."""

import asyncio
import sys
from collections.abc import Iterable
from itertools import product

import click

from benchmarks import cache
from benchmarks.contenders import BY_KEY, IDEAL, Contender
from benchmarks.ideal import ideal_queue
from benchmarks.process import Worker, started
from benchmarks.result import Result
from benchmarks.workload import Workload
from benchmarks.workloads import GROUPS, WORKLOADS

Entry = tuple[Workload, int]
"""A workload and a seed."""


async def trials(contender: Contender, entries: Iterable[Entry]) -> dict[Entry, Result]:
    """Run these in the contender's environment, and print a line as each ends."""
    results = {}
    async with started(contender.venv) as worker:
        for workload, seed in entries:
            if contender is not IDEAL:
                result = await _trial(worker, contender, workload, seed)
            elif workload.ideal_answer:
                result = ideal_queue(workload, seed)
            else:
                continue
            results[workload, seed] = result
            print(_line(workload, contender, seed, result))
            sys.stdout.flush()
    return results


async def _trial(worker: Worker, contender: Contender, workload: Workload, seed: int) -> Result:
    if known := cache.load(contender, workload, seed):
        return known
    fields = await worker.do("trial", key=workload.key, contender=contender, seed=seed)
    result = Result.from_json(fields)
    cache.save(contender, workload, seed, result)
    return result


def _line(workload: Workload, contender: Contender, seed: int, result: Result) -> str:
    parts = [
        f"{result.refused:5} refused",
        *(["stopped"] if result.stopped else map(str, result.scores)),
        result.served(workload.models),
    ]
    return f"{workload.key:16} {contender.key:11} {seed}  {' | '.join(filter(None, parts))}"


@click.command()
@click.argument(
    "names", nargs=-1, type=click.Choice([*GROUPS, *WORKLOADS]), metavar="[WORKLOAD]..."
)
@click.option("-c", "--contender", "keys", multiple=True, type=click.Choice(list(BY_KEY)))
@click.option("-s", "--seed", "seeds", multiple=True, type=int, default=[1], show_default=True)
def main(names: tuple[str, ...], keys: tuple[str, ...], seeds: tuple[int, ...]) -> None:
    """Run workloads, or groups of them, in virtual time. Options can be repeated.

    By default, the production group for the bare guard and the ideal queue.
    """
    chosen = [w for name in names or ["production"] for w in GROUPS.get(name) or [WORKLOADS[name]]]
    for key in keys or ("bare", "ideal"):
        asyncio.run(trials(BY_KEY[key], product(chosen, seeds)))


if __name__ == "__main__":
    main()
