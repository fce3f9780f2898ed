"""The files of a stock model's messages, which are uploaded only when a request needs them.

The stock model is given an address that stands for a file's content. So the call decides which
project gets the file, an upload is retried like any request, and a replay uploads nothing.
"""

import asyncio
import time
from base64 import urlsafe_b64encode
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from io import BytesIO
from threading import Lock
from types import SimpleNamespace
from typing import Any

from google.genai.types import File, FileState, HttpOptions, UploadFileConfig
from msgspec.structs import replace

from gemini_quota._integration import (
    SHORTEST_DEADLINE,
    Project,
    Request,
    changed,
    fields,
    in_thread,
)

_MOST_INLINE = 20 * 1024 * 1024
"""The stock model uploads a file of this many bytes in any mode that lets it."""
_POLL = 2
"""Seconds between the stock model's looks at a file that Gemini is still processing."""


class Uploads:
    def __init__(self) -> None:
        self.files: dict[str, tuple[bytes, UploadFileConfig]] = {}
        self._uploaded: dict[tuple[Project, str], File] = {}
        self._locks = defaultdict[Project, Lock](Lock)
        self._deletions: list[Callable[[], object]] = []
        self._is_closed = False

    def intercept(self, client: Any) -> None:
        client.files = SimpleNamespace(delete=lambda name: self.close())
        client.aio.files = SimpleNamespace(
            upload=self._note, delete=lambda name: asyncio.wrap_future(in_thread(self.close))
        )

    def placed_in(self, request: Request, file_mode: str) -> Request:
        """The request with its files, as a model with this mode would send them. It blocks."""

        def placed(part: dict[str, Any]) -> dict[str, Any]:
            if (address := fields(part.get("fileData")).get("file_uri")) not in self.files:
                return part
            data, config = self.files[address]
            if file_mode != "fileapi" and len(data) < _MOST_INLINE:
                name, source = "inlineData", {"data": urlsafe_b64encode(data).decode()}
            else:
                with self._locks[request.project]:  # A second request waits for the first's upload.
                    name, source = "fileData", {"fileUri": self._uri(request, address)}
            return changed(part, {"fileData": None, name: source | {"mimeType": config.mime_type}})

        contents = [
            turn | {"parts": list(map(placed, turn.get("parts", ())))} for turn in request.contents
        ]
        return replace(request, body=request.body | {"contents": contents})

    def close(self) -> None:
        """Delete what was uploaded."""
        self._is_closed = True
        deletions, self._deletions = self._deletions, []
        for delete in deletions:
            delete()

    async def _note(self, *, file: Any, config: UploadFileConfig) -> File:
        address = f"sha256:{sha256(data := file.read()).hexdigest()}"
        self.files[address] = data, config
        return File(name=address, uri=address, state=FileState.ACTIVE)

    def _uri(self, request: Request, address: str) -> str:
        files, key = request.client.files, (request.project, address)
        if key not in self._uploaded:
            data, config = self.files[address]
            timeout = HttpOptions(timeout=int(max(request.timeout or 0, SHORTEST_DEADLINE) * 1000))
            config = config.model_copy(update={"http_options": timeout})
            self._uploaded[key] = files.upload(file=BytesIO(data), config=config)
            self._deletions.append(partial(files.delete, name=self._uploaded[key].name))
        while (file := self._uploaded[key]).state == FileState.PROCESSING and not self._is_closed:
            time.sleep(_POLL)
            self._uploaded[key] = files.get(name=file.name)
        if self._is_closed:
            self.close()
            raise RuntimeError("The call ended while its file was being uploaded.")
        if file.state == FileState.FAILED:
            raise ValueError("Gemini could not process an uploaded file.")
        return str(file.uri)
