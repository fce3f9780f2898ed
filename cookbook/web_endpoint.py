"""A streaming web service in which no tenant pays for a neighbour.

Each tenant has a budget of its own, and a fair share of Gemini's limits. Within the deadline the
client gets text or an error, and it is told of any wait meanwhile. When no model can be free in
time, it gets an error status at once, with `Retry-After` if the time is known.

    uvicorn web_endpoint:create_app --factory --workers 2

The workers share their budgets and what they learn through SQLite. For several hosts, see
redis_workers.py. docs/production.md has the table of statuses, and a checklist.
"""

import asyncio
import json
import math
import socket
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, NamedTuple

import httpx
import uvicorn
from _simulator import simulator_or_live
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from gemini_quota import Budget, Kind, QuotaError, QuotaGuard
from gemini_quota.testing import Failure, Reply
from langchain_gemini_quota import QuotaAwareChatModel

# These two stand for your own accounts.
TENANT_OF_TOKEN = {"acme-token": "acme", "trial-token": "trial"}
PLANS = {"acme": Budget(day=20), "trial": Budget(day=0.10)}

STATUS = {Kind.RATE_LIMIT: 429, Kind.SPEND_RATE: 429, Kind.UNKNOWN_429: 429, Kind.DEADLINE: 504}


class Refusal(NamedTuple):
    status: int
    error: str
    retry_after: int | None


def refusal_for(error: QuotaError) -> Refusal:
    """What the client is told. The error's own message describes your quota, so it stays here."""
    seconds = error.retry_at and max(1, math.ceil(error.retry_at.timestamp() - time.time()))
    if (error.diagnosis.quota_id or "").startswith("tenant-budget"):
        return Refusal(429, "Your plan's budget is used up.", seconds)
    return Refusal(STATUS.get(error.diagnosis.kind, 503), "Busy. Try again later.", seconds)


async def authenticate(
    bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
) -> str:
    """The tenant comes from the credentials. A client that could name it could spend another's."""
    if bearer.credentials not in TENANT_OF_TOKEN:
        raise HTTPException(401, "Unknown token.", {"WWW-Authenticate": "Bearer"})
    return TENANT_OF_TOKEN[bearer.credentials]


class Question(BaseModel):
    text: str = Field(min_length=1, max_length=100_000)


def create_app() -> FastAPI:
    app = FastAPI()
    guard = QuotaGuard(
        deadline=30, budget=Budget(month=500), tenant_budget=PLANS.get, store="sqlite:///quota.db"
    )
    llm = QuotaAwareChatModel(
        models=["gemini-flash-latest", "gemini-flash-lite-latest"], guard=guard
    )

    @guard.isolated  # The server reads the first event in one task, and the rest in another.
    async def answer(question: str, tenant: str) -> AsyncGenerator[str, None]:
        with guard.options(tenant=tenant):
            async for event in llm.astream_events(question):
                data = event["data"]
                if event["event"] == "on_custom_event" and event["name"] == "gemini_quota":
                    yield server_event(waiting=math.ceil(data["wait"]))
                elif event["event"] == "on_chat_model_stream" and data["chunk"].text:
                    yield server_event(text=data["chunk"].text)

    @app.post("/ask")
    async def ask(
        question: Question, tenant: Annotated[str, Depends(authenticate)]
    ) -> StreamingResponse:
        events = answer(question.text, tenant)
        try:
            # The status goes out with the first event, so until then it can still be an error.
            first = await anext(events, "")
        except QuotaError as error:
            status, message, seconds = refusal_for(error)
            headers = {"Retry-After": str(seconds)} if seconds else None
            raise HTTPException(status, message, headers) from None
        return StreamingResponse(body(first, events), media_type="text/event-stream")

    return app


async def body(first: str, rest: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
    async with aclosing(rest):
        yield first
        try:
            async for event in rest:
                yield event
        except QuotaError as error:
            yield server_event(**refusal_for(error)._asdict())


def server_event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


# The rest starts the server and plays its clients.


async def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/ask"
    server = uvicorn.Server(uvicorn.Config(create_app(), log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        for n, tenant in enumerate(["trial", "trial", "acme", "acme", "acme"]):
            question, started = f"What is {n} squared?", time.monotonic()
            headers = {"Authorization": f"Bearer {tenant}-token"}
            async with client.stream(
                "POST", url, json={"text": question}, headers=headers
            ) as reply:
                retry = reply.headers.get("Retry-After")
                print(
                    f"{tenant}:",
                    question,
                    reply.status_code,
                    f"Retry-After: {retry}" if retry else "",
                )
                async for line in reply.aiter_lines():
                    if line:
                        print(f"  {time.monotonic() - started:.1f} s  {line}")
    server.should_exit = True
    await serving


if __name__ == "__main__":
    dear = Reply("Zero.", thinking_tokens=40_000)
    brief, long = Failure("rate_limit", retry_after=2), Failure("rate_limit", retry_after=50)
    script = iter([dear, brief, "Four.", long, "Nine.", long])
    with simulator_or_live(reply=lambda request: next(script), real_time=True):
        asyncio.run(main())
