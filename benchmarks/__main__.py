"""`python -m benchmarks [SECTION]...`"""

import asyncio
import logging
import os
import shutil

import click

from benchmarks import (
    budgets,
    comparison,
    datasets,
    fleet,
    forecast,
    interfaces,
    machine,
    overhead,
    saturation,
    scale,
    sharing,
    store,
)
from benchmarks.contenders import OURS, PEERS
from benchmarks.page import publish
from benchmarks.process import ENVIRONMENT, python

SECTIONS = {
    "workloads": comparison,
    "budgets": budgets,
    "sharing": sharing,
    "store": store,
    "fleet": fleet,
    "overhead": overhead,
    "interfaces": interfaces,
    "scale": scale,
    "saturation": saturation,
    "forecast": forecast,
    "datasets": datasets,
}


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--peers", is_flag=True, help="Only run the peers' workloads, into the cache.")
def main(sections: tuple[str, ...], peers: bool) -> None:
    """Measure these sections, or all, and write them into benchmarks/README.md."""
    if not all(python(contender.venv).exists() for contender in OURS + PEERS):
        raise click.ClickException("An environment is missing. `make bench` creates them.")
    if not shutil.which("redis-server"):
        raise click.ClickException("Install redis-server, or put it on the PATH.")
    # Some sections call the guard from this process, which must be as isolated as a worker.
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(ENVIRONMENT, PATH=path)
    logging.disable(logging.WARNING)
    if peers:
        asyncio.run(comparison.measure_peers())
        return
    asyncio.run(_run(sections or tuple(SECTIONS)))
    publish("machine", machine.describe())


async def _run(wanted: tuple[str, ...]) -> None:
    for name in wanted:
        publish(name, await SECTIONS[name].measure())


if __name__ == "__main__":
    main()
