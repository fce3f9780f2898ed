"""A web endpoint on several workers that never hangs on a quota.

It takes the next model within a second. When none is free, it answers 429 with `Retry-After`.

The workers share what they learn through SQLite. Without `store=`, each keeps its own ledger in
memory, where declared `Limits` hold for one process only: four workers would send four times the
limit. For several hosts, see redis_workers.py.

    uvicorn web_endpoint:create_app --factory --workers 2
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path

from _simulator import free_port, simulator_or_live
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Quota
from langchain_gemini_quota import QuotaAwareChatModel


class Question(BaseModel):
    text: str


def create_app() -> FastAPI:
    app = FastAPI()
    llm = QuotaAwareChatModel(
        models=["gemini-flash-latest", "gemini-flash-lite-latest"],
        guard=QuotaGuard(fallback_after=1, max_wait=3, store="sqlite:///quota.db"),
        # An overloaded model may also just stay silent.
        timeout=20,
    )

    @app.post("/ask")
    async def ask(question: Question) -> dict[str, str]:
        message = await llm.ainvoke(question.text)
        return {"answer": message.text, "model": message.response_metadata["gemini_quota"]["model"]}

    @app.exception_handler(QuotaError)
    async def busy(request: Request, error: QuotaError) -> JSONResponse:
        wait = (error.retry_at - datetime.now(UTC)).total_seconds() if error.retry_at else 60
        headers = {"Retry-After": str(max(1, math.ceil(wait)))}
        # The error's own message describes your quota, which is not your clients' business.
        return JSONResponse({"detail": "Busy. Try again later."}, 429, headers)

    @app.get("/health")
    async def health() -> dict[str, int]:
        return {"worker": os.getpid()}

    return app


# The rest starts the server and plays its clients.


@contextmanager
def serving(workers: int) -> Iterator[dict[int, HTTPConnection]]:
    """An open connection to each worker, by process id."""
    port, here = free_port(), Path(__file__)
    command = (
        f"-m uvicorn {here.stem}:create_app --factory --port {port} --workers {workers} "
        "--log-level warning --timeout-keep-alive 300 --timeout-worker-healthcheck 60"
    )
    with subprocess.Popen([sys.executable, *command.split(), "--app-dir", here.parent]) as server:
        try:
            connections: dict[int, HTTPConnection] = {}
            while len(connections) < workers:
                if server.poll() is not None:
                    sys.exit("uvicorn did not start.")
                time.sleep(0.1)
                connection = HTTPConnection("127.0.0.1", port)
                try:
                    connection.request("GET", "/health")
                except ConnectionRefusedError:
                    continue
                connections[json.load(connection.getresponse())["worker"]] = connection
            yield connections
        finally:
            server.terminate()


def send_questions(connections: dict[int, HTTPConnection], count: int) -> None:
    for n, (worker, connection) in zip(range(count), cycle(connections.items())):
        body = json.dumps({"text": f"What is {n} squared?"})
        started = time.monotonic()
        connection.request("POST", "/ask", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        content = response.read().decode()
        took = time.monotonic() - started
        if response.status == 200:
            content = json.loads(content)["model"]
        elif response.status == 429:
            content = f"Retry-After: {response.headers['Retry-After']}"
        print(f"worker {worker}: {response.status} in {took:.1f} s, {content}", flush=True)


if __name__ == "__main__":
    with (
        simulator_or_live({"*": Quota(rpm=3, sliding=True)}, real_time=True),
        serving(workers=2) as connections,
    ):
        send_questions(connections, count=10)
