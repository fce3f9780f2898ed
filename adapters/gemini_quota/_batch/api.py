"""The Batch API's routes, as plain JSON over the SDK's own connection.

The SDK's `client.batches` would not do: it drops a job's error, fails on some rows' errors, and
parses every answer, which the caller's own SDK call is going to do.
"""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
from msgspec import Raw, Struct, field

_TIMEOUT = 300_000
"""Milliseconds of silence. It is generous, since Gemini checks a whole job before it replies."""
_ENDED = ("SUCCEEDED", "FAILED", "CANCELLED", "EXPIRED")


class Result(Struct):
    """What became of one row."""

    key: str = ""
    metadata: dict[str, Any] = {}
    response: Raw = Raw()
    error: dict[str, Any] | None = None


class _Inlined(Struct, rename="camel"):
    inlined_responses: list[Result] = []


class _Output(Struct, rename="camel"):
    responses_file: str | None = None
    inlined_responses: _Inlined = field(default_factory=_Inlined)


class _Metadata(Struct, rename="camel"):
    display_name: str = ""
    model: str = ""
    state: str = ""
    create_time: str = ""
    batch_stats: dict[str, Any] = {}
    output: _Output = field(default_factory=_Output)


class Operation(Struct):
    """Gemini's account of one job."""

    name: str
    metadata: _Metadata = field(default_factory=_Metadata)
    error: dict[str, Any] | None = None

    @property
    def state(self) -> str:
        """Such as `RUNNING`, without the prefix."""
        return self.metadata.state.rpartition("_")[2]

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


class _Page(Struct, rename="camel"):
    operations: list[Operation] = []
    next_page_token: str = ""


class BatchApi:
    """Each method blocks, and sends its request once. A repeated creation would be a second job."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def upload(self, rows: Mapping[str, bytes], display_name: str) -> str:
        """Upload the requests, by their keys, and return the file's name."""
        lines = (b'{"key":"%b","request":%b}\n' % (k.encode(), body) for k, body in rows.items())
        config = {"mime_type": "jsonl", "display_name": display_name, "http_options": _options()}
        return str(self._client.files.upload(file=io.BytesIO(b"".join(lines)), config=config).name)

    def create(self, route: str, display_name: str, source: Mapping[str, bytes] | str) -> str:
        """Create a job from requests or from a file's name, and return the job's name."""
        if isinstance(source, str):
            inputs: dict[str, Any] = {"fileName": source}
        else:
            rows = [{"request": json.loads(b), "metadata": {"key": k}} for k, b in source.items()]
            inputs = {"requests": {"requests": rows}}
        body = {"batch": {"displayName": display_name, "inputConfig": inputs}}
        return msgspec.json.decode(self._send("post", route, body), type=Operation).name

    def get(self, name: str) -> Operation:
        return msgspec.json.decode(self._send("get", name), type=Operation)

    def jobs(self) -> Iterator[Operation]:
        """Every job of the project, also those of other programs."""
        query: dict[str, object] = {"pageSize": 100}
        while True:
            page = msgspec.json.decode(self._send("get", f"batches?{urlencode(query)}"), type=_Page)
            yield from page.operations
            if not page.next_page_token:
                return
            query["pageToken"] = page.next_page_token

    def results(self, operation: Operation) -> dict[str, Result]:
        """The results of a job that has ended, by their rows' keys."""
        output = operation.metadata.output
        results = output.inlined_responses.inlined_responses
        if output.responses_file:
            config = {"http_options": _options()}
            lines = self._client.files.download(file=output.responses_file, config=config)
            results = msgspec.json.Decoder(Result).decode_lines(lines)
        return {result.key or str(result.metadata.get("key")): result for result in results}

    def cancel(self, name: str) -> None:
        self._send("post", f"{name}:cancel")

    def discard_file(self, name: str | None) -> None:
        """A failure is of no consequence, because Gemini deletes an upload after 48 hours."""
        if name:
            with suppress(Exception):
                self._send("delete", name)

    def _send(self, verb: str, path: str, body: dict[str, Any] | None = None) -> str:
        from gemini_quota._sdk.seam import send_once  # It imports the SDK, which is an extra.

        return send_once(self._client, verb, path, body or {}, _options()) or "{}"


def _options() -> dict[str, Any]:
    """Only `v1beta` has the Batch API, and SDK 3 defaults to `v1`."""
    return {"api_version": "v1beta", "timeout": _TIMEOUT, "retry_options": {"attempts": 1}}
