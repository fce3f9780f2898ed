"""Plain `with` blocks, without `guard.isolated`, in the places where a service opens them."""

import asyncio
import threading
from contextlib import contextmanager
from itertools import chain

import anyio
import httpx
import pytest

from gemini_quota import Budget, QuotaError, QuotaGuard
from gemini_quota._values.tenant import tenant_digest
from gemini_quota.testing import Reply
from tests.names import FLASH

fastapi = pytest.importorskip("fastapi")
StreamingResponse = fastapi.responses.StreamingResponse

WAYS = ["sync", "sync-first", "async", "async-first", "dependency"]


def service(app, guard, seen):
    api = fastapi.FastAPI()

    @contextmanager
    def blocks(tenant):
        with guard.options(tenant=tenant), guard.job(max_cost=1) as job, guard.track() as events:
            seen[tenant] = job, events
            yield

    def steps():
        yield "Thinking"
        yield app.stream("Hello")
        yield app.invoke("And then?")

    def body(tenant):
        with blocks(tenant):
            yield from steps()

    async def abody(tenant):
        with blocks(tenant):
            yield "Thinking"
            yield await app.astream("Hello")
            yield await app.ainvoke("And then?")

    def dependency(tenant: str):
        with blocks(tenant):
            yield

    @api.get("/sync")
    async def sync(tenant: str):
        return StreamingResponse(body(tenant))

    @api.get("/sync-first")
    def sync_first(tenant: str):
        rest = body(tenant)
        return StreamingResponse(chain([next(rest)], rest))

    @api.get("/async")
    async def in_loop(tenant: str):
        return StreamingResponse(abody(tenant))

    @api.get("/async-first")
    async def in_loop_first(tenant: str):
        await anext(rest := abody(tenant))
        return StreamingResponse(rest)

    @api.get("/dependency", dependencies=[fastapi.Depends(dependency)])
    def with_dependency():
        return StreamingResponse(steps())

    return api


@pytest.mark.parametrize("way", WAYS)
async def test_each_request_keeps_its_blocks(framework, gemini, guard, events, caplog, way):
    app, seen = framework(guard, [FLASH]), {}
    transport = httpx.ASGITransport(service(app, guard, seen))
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        await asyncio.gather(*(client.get(f"/{way}?tenant={name}") for name in ("acme", "bolt")))
        await client.get(f"/{way}?tenant=core")
    await app.ainvoke("Nobody's")
    for tenant in "acme", "bolt", "core":
        job, own = seen[tenant]
        assert [e.tenant for e in own if e.type == "answer"] == [tenant_digest(tenant)] * 2
        assert job.done == 2
    assert events[-1].tenant is None
    assert "isolated" not in caplog.text


async def test_a_returned_stream_is_held_to_its_tenants_budget(framework, gemini, clock):
    guard, api = QuotaGuard(clock=clock, tenant_budget=Budget(day=0.05)), fastapi.FastAPI()
    app = framework(guard, [FLASH])

    @api.get("/")
    def ask(tenant: str):
        with guard.options(tenant=tenant):
            return StreamingResponse(map(repr, app.chunks("Hello")))

    gemini.script(Reply("Dear.", thinking_tokens=20_000))
    transport = httpx.ASGITransport(api)
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        await client.get("/?tenant=acme")
        with pytest.raises(QuotaError, match="tenant's budget"):
            await client.get("/?tenant=acme")
        await client.get("/?tenant=bolt")
    spent = [guard.status(tenant=name)[0].tenant_cost_today for name in ("acme", "bolt")]
    assert spent == pytest.approx([request.cost for request in gemini.requests], abs=1e-6)


async def test_the_cap_stops_a_sync_generators_loop(app, guard):
    def body():
        with guard.job(max_cost=0.01):
            for _ in range(1000):
                yield app.invoke("Hello " * 2000)

    with pytest.raises(QuotaError, match="max_cost"):
        async for _ in StreamingResponse(body()).body_iterator:
            pass


@pytest.mark.parametrize("abandon", [False, True])
async def test_a_task_that_gave_up_on_a_thread_is_not_in_its_block(app, guard, events, abandon):
    opened, release, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

    def body():
        with guard.options(tenant="acme"):
            loop.call_soon_threadsafe(opened.set)
            release.wait(30)
            yield

    async def worker():
        try:
            await anyio.to_thread.run_sync(next, generator, abandon_on_cancel=abandon)
        except asyncio.CancelledError:
            await app.ainvoke("Hello")

    generator, task = body(), asyncio.create_task(worker())
    await opened.wait()
    task.cancel()
    release.set()  # From 4.17 on, AnyIO lets a cancelled task wait for its thread.
    await task
    assert [event.tenant for event in events] == [None]
