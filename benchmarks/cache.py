"""Results of runs, kept for as long as nothing that they depend on changes."""

import ast
import functools
import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from random import Random

from benchmarks.contenders import BARE_GUARD, OURS, Contender
from benchmarks.process import ROOT
from benchmarks.result import Result
from benchmarks.workload import Workload

_FOLDER = ROOT / ".bench_cache"
_HARNESS = ("callers", "direct", "player", "race", "result", "trial", "worker")
_BATCH_API = ("_batch", "_files")
"""The simulator's files with these prefixes serve routes that no workload uses."""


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
    """The versions in the contender's environment, and the project's code that its runs use."""
    installed = (ROOT / contender.venv).glob("lib/*/site-packages/*.dist-info")
    simulator = sorted(ROOT.glob("adapters/gemini_quota/testing/*.py"))
    sources = [
        ROOT / f"benchmarks/contenders/{contender.module}.py",
        *(ROOT / f"benchmarks/{name}.py" for name in _HARNESS),
        *(path for path in simulator if not path.name.startswith(_BATCH_API)),
    ]
    if contender in (*OURS, BARE_GUARD):
        sources += sorted([*ROOT.glob("adapters/**/*.py"), *ROOT.glob("integrations/**/*.py")])
        sources.append(ROOT / "benchmarks/workloads.py")  # It holds the guards' options.
    return sorted(path.name for path in installed) + list(map(_digest, sources))


@functools.cache
def _digest(source: Path) -> str:
    """A digest of the file's code, which a change to its comments or docstrings leaves alone."""
    tree = _WithoutDocstrings().visit(ast.parse(source.read_bytes()))
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest()


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node
