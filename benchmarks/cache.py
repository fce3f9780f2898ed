"""Peers' results, kept for as long as nothing that they depend on changes."""

import functools
import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from benchmarks.contenders import Contender
from benchmarks.process import ROOT
from benchmarks.result import Result
from benchmarks.workload import Workload

_FOLDER = ROOT / ".bench_cache"
_HARNESS = ("callers", "player", "result", "trial", "worker")


def load(contender: Contender, workload: Workload, seed: int) -> Result | None:
    path = _path(contender, workload, seed)
    return Result.from_json(json.loads(path.read_bytes())) if path.exists() else None


def save(contender: Contender, workload: Workload, seed: int, result: Result) -> None:
    _FOLDER.mkdir(exist_ok=True)
    _path(contender, workload, seed).write_text(json.dumps(asdict(result)))


def _path(contender: Contender, workload: Workload, seed: int) -> Path:
    # A function's repr is its address, so the calls that it draws stand in for it.
    traffic = tuple(replace(own, arrivals=None, guard=None) for own in workload.traffic)
    settings = replace(workload, name="", description="", traffic=traffic, rival=None)
    rival = workload.rival and workload.rival(Random(seed))
    facts = contender, _code(contender), settings, workload.arrivals(seed), rival, seed
    digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    return _FOLDER / f"{workload.key}-{contender.key}-{digest}.json"


@functools.cache
def _code(contender: Contender) -> list[str]:
    """The versions in its environment, and the source of its set-up, harness and simulator."""
    installed = (ROOT / contender.venv).glob("lib/*/site-packages/*.dist-info")
    sources = [
        ROOT / f"benchmarks/contenders/{contender.module}.py",
        *(ROOT / f"benchmarks/{name}.py" for name in _HARNESS),
        *sorted(ROOT.glob("adapters/gemini_quota/testing/*.py")),
    ]
    return sorted(path.name for path in installed) + [path.read_text("utf-8") for path in sources]
