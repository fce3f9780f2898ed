"""HTTP on loopback. It knows nothing about quotas or models."""

import socket
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.client import responses
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

from gemini_quota.testing._response import Response

App = Callable[[str, str, Mapping[str, str], bytes], Response]
"""Takes the verb, the target, the headers and the body."""

_HOST = "127.0.0.1"


class Server(ThreadingHTTPServer):
    """Serves from the moment it is made until `stop`."""

    request_queue_size = 8_192

    def __init__(self, port: int, app: App) -> None:
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            message = f"Cannot listen on port {port}: {error.strerror}. Port 0 takes a free one."
            raise OSError(error.errno, message) from None
        self.app = app
        self.url = f"http://{_HOST}:{self.server_address[1]}"
        self.stopping = threading.Event()
        self._connections: set[socket.socket] = set()
        self._thread = threading.Thread(target=self._accept, name="fake-gemini", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self.stopping.set()
        # serve_forever would notice at its next poll; a connection wakes the thread now.
        with suppress(OSError):
            socket.create_connection((_HOST, self.server_address[1])).close()
        self._thread.join()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self.stopping.is_set():
            self.handle_request()

    def server_bind(self) -> None:
        # HTTPServer also looks up the host's name, which can take seconds.
        TCPServer.server_bind(self)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            self.send_error(411)
            return
        content = self.rfile.read(int(length))
        if len(content) < int(length):
            raise ConnectionAbortedError
        headers = {name.lower(): value for name, value in self.headers.items()}
        response = self.server.app(self.command, self.path, headers, content)
        if response.delay and self.server.stopping.wait(response.delay):
            raise ConnectionAbortedError
        if response.stream:
            self._send_stream(response)
        else:
            self._send_whole(response)

    do_GET = do_PATCH = do_DELETE = do_POST  # noqa: N815

    def _send_whole(self, response: Response) -> None:
        body = b"".join(map(self._await, response.frames))
        if response.status is None:
            self.close_connection = True
            return
        media = "text/html" if body.startswith(b"<") else "application/json"
        headers = {"content-type": f"{media}; charset=UTF-8", "content-length": str(len(body))}
        self.wfile.write(_head(response, headers) + body)

    def _send_stream(self, response: Response) -> None:
        headers = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        self.wfile.write(_head(response, headers))
        for data in filter(None, map(self._await, response.frames)):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if response.broken:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _await(self, frame: bytes | threading.Event) -> bytes:
        if isinstance(frame, bytes):
            return frame
        while not frame.wait(0.05):
            if self.server.stopping.is_set():
                raise ConnectionAbortedError
        return b""

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _head(response: Response, defaults: dict[str, str]) -> bytes:
    headers = defaults | {name.lower(): value for name, value in response.headers.items()}
    lines = [
        f"HTTP/1.1 {response.status} {responses.get(response.status or 0, '')}",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    return "\r\n".join([*lines, "", ""]).encode()
