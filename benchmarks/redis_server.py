"""A Redis of our own, on loopback."""

import asyncio
import socket
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

from benchmarks.process import kill

_HOST = "127.0.0.1"


@asynccontextmanager
async def redis_server() -> AsyncIterator[tuple[str, Process]]:
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    with TemporaryDirectory() as folder:
        options = ["--bind", _HOST, "--port", str(port), "--save", "", "--dir", folder]
        server = await asyncio.create_subprocess_exec("redis-server", *options, stdout=PIPE)
        try:
            assert server.stdout
            await asyncio.wait_for(server.stdout.readuntil(b"Ready to accept connections"), 30)
            yield f"redis://{_HOST}:{port}", server
        finally:
            await kill(server)
