"""HTTP/1.1 on one connection. It knows nothing about quotas or models."""

import asyncio
import contextvars
import io
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from http.client import HTTPException, parse_headers, responses
from typing import cast

from gemini_quota._runtime.clock import WALL_CLOCK, Bell, Clock, ring
from gemini_quota.testing._clock import VirtualClock
from gemini_quota.testing._response import Frame, Response, encode

Sleep = Callable[[float], Awaitable[None]]
App = Callable[[str, str, Mapping[str, str], bytes, Sleep], Awaitable[Response]]
"""A function of the verb, the target, the headers, the body, and a way to sleep on the clock."""

_DEADLINE_EXCEEDED = {
    "code": 504,
    "message": "Deadline expired before operation could complete.",
    "status": "DEADLINE_EXCEEDED",
}


class Connection(asyncio.Protocol):
    def __init__(self, app: App, clock: Clock, others: set["Connection"]) -> None:
        self._app = app
        self._clock = clock
        self._others = others
        self._loop = asyncio.get_running_loop()
        self._reader = asyncio.StreamReader()
        self._bell = Bell()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._others.add(self)
        self._task = self._loop.create_task(self._serve(), context=contextvars.Context())

    def data_received(self, data: bytes) -> None:
        self._reader.feed_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._others.discard(self)
        self._reader.feed_eof()
        ring(self._bell)

    def abort(self) -> None:
        """Drop the connection. It is safe from any thread, even after the loop has closed."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._transport.abort)

    async def _serve(self) -> None:
        try:
            with suppress(ConnectionError, EOFError):
                while await self._exchange():
                    pass
        finally:
            self._transport.close()

    async def _exchange(self) -> bool:
        """Serve one request. Returns whether the connection stays open."""
        try:
            head = io.BytesIO(await self._reader.readuntil(b"\r\n\r\n"))
            verb, target, version = head.readline().decode("latin-1").split()
            headers = {name.lower(): value for name, value in parse_headers(head).items()}
        except (ValueError, HTTPException, asyncio.LimitOverrunError):
            await self._send(Response(400))
            return False
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal():
            await self._send(Response(411))
            return False
        if headers.get("expect", "").lower() == "100-continue":
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await self._reader.readexactly(int(length))
        response = await self._app(verb, target, headers, body, partial(self._sleep, self._clock))
        try:
            await self._send(self._within_timeout(response, headers))
        finally:
            response.release()
        return version == "HTTP/1.1" and headers.get("connection", "").lower() != "close"

    def _within_timeout(self, response: Response, headers: Mapping[str, str]) -> Response:
        """Enforce the client's timeout on a `VirtualClock`, where its own would never fire."""
        stated = headers.get("x-server-timeout", "")
        if not (isinstance(self._clock, VirtualClock) and stated.isdecimal()):
            return response
        timeout = float(stated)
        expired = Response(504, [encode({"error": _DEADLINE_EXCEEDED})], wait=timeout)
        if response.wait > timeout:
            return expired
        for index, frame in enumerate(response.frames):
            if isinstance(frame, int | float) and frame > timeout:
                if not response.stream:
                    return expired
                frames = [*response.frames[:index], timeout]
                return Response(200, frames, stream=True, broken=True, wait=response.wait)
        return response

    async def _send(self, response: Response) -> None:
        await self._sleep(WALL_CLOCK, response.delay)
        await self._sleep(self._clock, response.wait)
        await (self._send_stream if response.stream else self._send_whole)(response)

    async def _send_whole(self, response: Response) -> None:
        body = b"".join([await self._await(frame) for frame in response.frames])
        if response.status is None:
            raise ConnectionAbortedError
        media = "text/html" if body.startswith(b"<") else "application/json"
        headers = {"content-type": f"{media}; charset=UTF-8", "content-length": str(len(body))}
        self._write(_head(response, headers) + body)

    async def _send_stream(self, response: Response) -> None:
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self._write(_head(response, headers))
        for frame in response.frames:
            if data := await self._await(frame):
                self._write(b"%x\r\n%b\r\n" % (len(data), data))
        if response.broken:
            raise ConnectionAbortedError
        self._write(b"0\r\n\r\n")

    async def _await(self, frame: Frame) -> bytes:
        if isinstance(frame, bytes):
            return frame
        if isinstance(frame, threading.Event):
            while not frame.is_set():
                await self._sleep(WALL_CLOCK, 0.005)
        else:
            await self._sleep(self._clock, frame)
        return b""

    async def _sleep(self, clock: Clock, seconds: float) -> None:
        """Sleep, but wake if the client hangs up, so that a virtual clock does not jump for it."""
        if seconds:
            self._require_client()
            self._bell = Bell()
            sleep = clock._hold_request if isinstance(clock, VirtualClock) else clock.asleep
            await sleep(seconds, self._bell)

    def _write(self, data: bytes) -> None:
        self._require_client()
        self._transport.write(data)

    def _require_client(self) -> None:
        if self._transport.is_closing():
            raise ConnectionAbortedError


def _head(response: Response, defaults: dict[str, str]) -> bytes:
    headers = defaults | {name.lower(): value for name, value in response.headers.items()}
    lines = [
        f"HTTP/1.1 {response.status} {responses.get(response.status or 0, '')}",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    return "\r\n".join([*lines, "", ""]).encode()
