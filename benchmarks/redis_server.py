"""A Redis of our own, on loopback."""

import asyncio
import socket
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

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


@asynccontextmanager
async def distant(url: str, round_trip: float) -> AsyncIterator[str]:
    """The URL of a proxy to a `redis_server`, which adds these seconds to each round trip."""

    async def relay(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
        later = asyncio.get_running_loop().call_later
        with suppress(ConnectionError):
            while data := await source.read(2**16):
                later(round_trip / 2, target.write, data)
        later(round_trip / 2, target.close)

    async def connect(asked: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        answered, server = await asyncio.open_connection(_HOST, urlsplit(url).port)
        await asyncio.gather(relay(asked, server), relay(answered, client))

    async with await asyncio.start_server(connect, _HOST, 0) as proxy:
        yield f"redis://{_HOST}:{proxy.sockets[0].getsockname()[1]}"
