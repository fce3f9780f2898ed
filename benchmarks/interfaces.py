"""The processor time of each interface that users call, beside the stock model's."""

import asyncio
import json
import os

from benchmarks.page import table
from benchmarks.process import ENVIRONMENT, ROOT, python
from benchmarks.workload import FLASH
from gemini_quota.testing import Failure, FakeGemini
from gemini_quota.testing._environment import variables

_CHUNKS = 500


async def measure() -> str:
    long_stream = Failure(status=200, body="".join(map(_chunk, range(1, _CHUNKS + 1))))
    with FakeGemini() as gemini:
        gemini.script(*[long_stream] * 10_000, model=FLASH)
        environment = ENVIRONMENT | variables(gemini.url, gemini.api_key)
        # The ledger is the default file, in the simulator's temporary home.
        environment["GEMINI_QUOTA_HOME"] = os.environ["GEMINI_QUOTA_HOME"]
        environment.pop("GEMINI_QUOTA_STORE")
        process = await asyncio.create_subprocess_exec(
            *(python(".venv"), "-m", "benchmarks.interface_calls"),
            stdout=asyncio.subprocess.PIPE,
            cwd=ROOT,
            env={name: value for name, value in environment.items() if value},
        )
        rows = [json.loads(line) async for line in process.stdout]
        if await process.wait():
            raise RuntimeError("The calls failed. Their traceback is above.")
    return table(["", "Stock", "By default", "With limits", "With `resume=`"], rows)


def _chunk(number: int) -> str:
    candidate = {"content": {"role": "model", "parts": [{"text": f"Word number {number}, and "}]}}
    usage = {"promptTokenCount": 5, "candidatesTokenCount": 6 * number}
    chunk = {
        "candidates": [candidate | ({"finishReason": "STOP"} if number == _CHUNKS else {})],
        "usageMetadata": usage | {"totalTokenCount": sum(usage.values())},
        "modelVersion": FLASH,
    }
    return f"data: {json.dumps(chunk)}\r\n\r\n"
