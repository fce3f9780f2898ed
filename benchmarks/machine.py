"""The hardware and the versions that the figures come from."""

import os
import platform
import re
from datetime import UTC, datetime
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.contenders import OURS, PEERS
from benchmarks.page import table
from benchmarks.process import ROOT

_OF_INTEREST = {
    "gemini-quota",
    "google-genai",
    "langchain-core",
    "langchain-google-genai",
    "litellm",
    "llama-index-core",
    "llama-index-llms-google-genai",
    "pydantic-ai-slim",
}


def describe() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    venvs = dict.fromkeys(contender.venv for contender in OURS + PEERS)
    return (
        f"{datetime.now(UTC):%Y-%m-%d}: {os.cpu_count()} cores of {_processor()}, "
        f"{memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}.\n\n"
        + table(["Environment", "Versions"], ([f"`{venv}`", _versions(venv)] for venv in venvs))
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.+)", info.read_text())
    return named[1] if named else platform.machine()


def _versions(venv: str) -> str:
    installed = distributions(path=list(map(str, (ROOT / venv).glob("lib/*/site-packages"))))
    return ", ".join(sorted(f"{d.name} {d.version}" for d in installed if d.name in _OF_INTEREST))
