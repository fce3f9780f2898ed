"""`python -m benchmarks [SECTION]...`"""

import asyncio
import logging
import os
import shutil

import click

from benchmarks import comparison, machine, overhead, saturation, scale, sharing
from benchmarks.contenders import OURS, PEERS
from benchmarks.page import publish
from benchmarks.process import ENVIRONMENT, python

# The sections of one stage run together, since they mostly sleep.
STAGES = (
    {"workloads": comparison, "sharing": sharing},
    {"overhead": overhead},
    {"scale": scale},
    {"saturation": saturation},
)
SECTIONS = [name for stage in STAGES for name in stage]


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
def main(sections: tuple[str, ...]) -> None:
    """Measure these sections, or all, and write them into docs/performance.md."""
    if not all(python(contender.venv).exists() for contender in OURS + PEERS):
        raise click.ClickException("An environment is missing. `make bench` creates them.")
    if not shutil.which("redis-server"):
        raise click.ClickException("Install redis-server, or put it on the PATH.")
    # Some sections call the guard from this process, which must be as isolated as a worker.
    path = os.environ["PATH"]
    os.environ.clear()
    os.environ.update(ENVIRONMENT, PATH=path)
    logging.disable(logging.WARNING)
    asyncio.run(_run(sections or tuple(SECTIONS)))
    publish("machine", machine.describe())


async def _run(wanted: tuple[str, ...]) -> None:
    for stage in STAGES:
        names = [name for name in stage if name in wanted]
        texts = await asyncio.gather(*(stage[name].measure() for name in names))
        for name, text in zip(names, texts, strict=True):
            publish(name, text)


if __name__ == "__main__":
    main()
