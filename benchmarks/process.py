"""Starting a worker in a contender's environment, and giving it jobs."""

import asyncio
import json
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.contenders import Contender
from gemini_quota.testing import FakeGemini
from gemini_quota.testing._environment import variables

ROOT = Path(__file__).parent.parent
MEMORY = "memory://"
_LLAMA_INDEX = Path(find_spec("llama_index.core").origin).parent
_LONGEST_JOB = 3_600
_LONGEST_LINE = 2**26

# A worker inherits nothing, so no real key, proxy or tracing switch reaches it.
ENVIRONMENT = {
    # For the peers' environments, which need the simulator.
    "PYTHONPATH": str(ROOT / "adapters"),
    "GEMINI_QUOTA_STORE": MEMORY,
    "PYTHONHASHSEED": "0",
    # langchain-core reads an error's aiohttp response as if it were sync.
    "PYTHONWARNINGS": "ignore:coroutine 'ClientResponse.json' was never awaited",
    "TIKTOKEN_CACHE_DIR": str(_LLAMA_INDEX / "_static/tiktoken_cache"),
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    # Otherwise LiteLLM reads a .env file.
    "LITELLM_MODE": "PRODUCTION",
}


class Worker:
    def __init__(self, process: Process) -> None:
        self._process = process

    async def do(self, job: str, **arguments: Any) -> Any:
        """Run a method of `benchmarks.worker.Jobs`."""
        jobs, results = self._process.stdin, self._process.stdout
        assert jobs and results
        jobs.write(json.dumps([job, arguments]).encode() + b"\n")
        if not (line := await asyncio.wait_for(results.readline(), _LONGEST_JOB)):
            raise RuntimeError(f"A worker died in {job}. Its traceback is above.")
        return json.loads(line)


@asynccontextmanager
async def worker(
    contenders: Sequence[Contender],
    models: Sequence[str],
    gemini: FakeGemini,
    store: str | None = MEMORY,
) -> AsyncIterator[Worker]:
    """A process in which these contenders, all of one environment, are built and warm.

    With `store=None` it uses the guard's default store, in the simulator's state directory.
    """
    environment = variables(gemini.url, gemini.api_key) | {"GEMINI_QUOTA_STORE": store}
    async with started(contenders[0].venv, **environment) as process:
        for contender in contenders:
            await process.do("build", contender=contender, models=models)
        yield process


@asynccontextmanager
async def started(venv: str, **environment: str | None) -> AsyncIterator[Worker]:
    command = [python(venv), "-m", "benchmarks.worker"]
    process = await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=PIPE,
        cwd=ROOT,
        env={name: value for name, value in (ENVIRONMENT | environment).items() if value},
        limit=_LONGEST_LINE,
    )
    try:
        yield Worker(process)
    finally:
        await kill(process)


async def kill(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


def python(venv: str) -> Path:
    return ROOT / venv / "bin/python"


async def output(venv: str, code: str) -> str:
    """What a fresh interpreter prints."""
    process = await asyncio.create_subprocess_exec(
        python(venv), "-c", code, stdout=PIPE, env=ENVIRONMENT
    )
    try:
        printed, _ = await asyncio.wait_for(process.communicate(), 60)
    finally:
        await kill(process)
    return printed.decode().strip()
