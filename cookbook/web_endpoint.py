"""A streaming web endpoint that never leaves its client in silence.

Within the deadline the client gets text or an error, and it is told of any wait meanwhile. When no
model can be free in time, it gets a 429 with `Retry-After` at once.

    uvicorn web_endpoint:create_app --factory --workers 2

The workers share what they learn through SQLite. Without `store=`, each keeps its own ledger in
memory, where declared `Limits` hold for one process only: four workers would send four times the
limit. For several hosts, see redis_workers.py.
"""

import asyncio
import json
import math
import socket
import time
from collections.abc import AsyncIterator

import httpx
import uvicorn
from _simulator import simulator_or_live
from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from gemini_quota import QuotaError, QuotaGuard
from gemini_quota.testing import Failure
from langchain_gemini_quota import QuotaAwareChatModel

# The guard's own messages describe your quota, which is not your clients' business.
BUSY = "Busy. Try again later."


class Question(BaseModel):
    text: str


def create_app() -> FastAPI:
    app = FastAPI()
    llm = QuotaAwareChatModel(
        models=["gemini-flash-latest", "gemini-flash-lite-latest"],
        guard=QuotaGuard(deadline=30, store="sqlite:///quota.db"),
    )

    async def answer(question: str) -> AsyncIterator[str]:
        async for event in llm.astream_events(question):
            if event["event"] == "on_custom_event" and event["name"] == "gemini_quota":
                yield server_event(waiting=math.ceil(event["data"]["wait"]))
            elif event["event"] == "on_chat_model_stream" and (text := event["data"]["chunk"].text):
                yield server_event(text=text)

    @app.post("/ask")
    async def ask(question: Question) -> StreamingResponse:
        events = answer(question.text)
        try:
            # The status goes out with the first event, so until then it can still be a 429.
            first = await anext(events, "")
        except QuotaError as error:
            wait = error.retry_at.timestamp() - time.time() if error.retry_at else 60
            raise HTTPException(429, BUSY, {"Retry-After": str(max(1, math.ceil(wait)))}) from None
        return StreamingResponse(body(first, events), media_type="text/event-stream")

    return app


async def body(first: str, rest: AsyncIterator[str]) -> AsyncIterator[str]:
    yield first
    try:
        async for event in rest:
            yield event
    except QuotaError:
        yield server_event(error=BUSY)


def server_event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


# The rest starts the server and plays its client.


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/ask"
    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        for question in (f"What is {n} squared?" for n in (2, 3, 4)):
            started = time.monotonic()
            async with client.stream("POST", url, json={"text": question}) as response:
                retry = response.headers.get("Retry-After")
                print(question, response.status_code, f"Retry-After: {retry}" if retry else "")
                async for line in response.aiter_lines():
                    if line:
                        print(f"  {time.monotonic() - started:.1f} s  {line}")
    server.should_exit = True
    await serving


if __name__ == "__main__":
    brief, long = Failure("rate_limit", retry_after=2), Failure("rate_limit", retry_after=50)
    script = iter([brief, "Four.", long, "Nine.", long])
    with simulator_or_live(reply=lambda request: next(script), real_time=True):
        asyncio.run(main())
