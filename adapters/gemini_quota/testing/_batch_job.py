"""One job of the simulated Batch API: its rows, its state over time, and its wire format."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from gemini_quota._runtime.clock import Clock
from gemini_quota.testing._request import Json, Request
from gemini_quota.testing._response import Response, encode

LIFETIME = 48 * 3_600.0
"""Seconds after which a job that has not finished expires."""

# A row's error has a gRPC code in place of an HTTP status.
_GRPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 429: 8, 500: 13, 503: 14, 504: 4}
_CANCELLED = b'"error": {"code": 1, "message": "The operation was cancelled."}'


@dataclass(eq=False, kw_only=True)
class BatchJob:
    """A job that the simulator has accepted. Its rows are decided and billed at once."""

    name: str
    display_name: str
    model: str
    project: str = field(repr=False)
    clock: Clock = field(repr=False)
    created: float
    seconds: float
    tokens: int
    keys: Sequence[str | None] = field(repr=False)
    from_file: bool
    embeds: bool
    rows: list[Request] = field(default_factory=list, repr=False)
    """Empty for a job that will expire or fail."""
    results: list[bytes] = field(default_factory=list, repr=False)
    """For each row, the JSON member that holds its response or its error."""
    outcome: str = "SUCCEEDED"
    error: Json | None = None
    deleted: bool = False

    @property
    def done(self) -> bool:
        return self.clock.now() >= self.created + min(self.seconds, LIFETIME)

    @property
    def state(self) -> str:
        """`RUNNING`, `SUCCEEDED`, `FAILED`, `CANCELLED` or `EXPIRED`."""
        if not self.done:
            return "RUNNING"
        return "EXPIRED" if self.seconds > LIFETIME else self.outcome

    @property
    def results_file(self) -> str:
        return f"files/batch-{self.name.removeprefix('batches/')}"

    def finish(self) -> None:
        """End the job now, whatever time it had left."""
        if self.seconds <= LIFETIME:
            self.seconds = 0

    def cancel(self, *, reports_success: bool = False) -> None:
        """Gemini sometimes reports a cancelled job as a success with an error in every row."""
        if self.done:
            return
        self.seconds, self.results = 0, [_CANCELLED] * len(self.keys)
        self.outcome = "SUCCEEDED" if reports_success else "CANCELLED"
        for row in self.rows:
            row.cost, row.refused = 0.0, True

    def operation(self) -> Json:
        metadata: Json = {
            "name": self.name,
            "model": f"models/{self.model}",
            "displayName": self.display_name,
            "createTime": datetime.fromtimestamp(self.created, UTC).isoformat(),
            "state": f"BATCH_STATE_{self.state}",
            "batchStats": {"requestCount": str(len(self.keys))},
        }
        operation: Json = {"name": self.name, "metadata": metadata}
        if self.state == "SUCCEEDED":
            metadata["output"] = operation["response"] = self._output()
        elif self.done and self.error:
            operation["error"] = self.error
        return operation | ({"done": True} if self.done else {})

    def result_lines(self) -> bytes:
        """The lines come last row first, because Gemini keeps no order either."""
        pairs = zip(reversed(self.keys), reversed(self.results), strict=True)
        return b"".join(b'{"key": %b, %b}\n' % (json.dumps(k).encode(), r) for k, r in pairs)

    def _output(self) -> Json:
        if self.from_file:
            return {"responsesFile": self.results_file}
        responses = [json.loads(b"{%b}" % result) for result in self.results]
        # Inline embeddings come back without their keys, and so in order.
        if not self.embeds and all(self.keys):
            for response, key in zip(responses, self.keys, strict=True):
                response["metadata"] = {"key": key}
            responses.reverse()
        return {"inlinedResponses": {"inlinedResponses": responses}}


def result_of(response: Response) -> bytes:
    """Turn the response to an ordinary request into a row's result."""
    body = b"".join(frame for frame in response.frames if isinstance(frame, bytes))
    if response.status != 200:
        return b'"error": %b' % encode(rpc_status(response.status, body))
    # Gemini's rows name the standard tier, although they are billed at the batch price.
    return b'"response": %b' % body.replace(b'"serviceTier": "batch"', b'"serviceTier": "standard"')


def rpc_status(status: int | None, body: bytes) -> Json:
    try:
        error = json.loads(body)["error"]
    except (ValueError, LookupError, TypeError):
        error = {"message": "Internal error encountered."}
    stated = {name: error[name] for name in ("message", "details") if name in error}
    return {"code": _GRPC_CODES.get(status or 500, 2), **stated}
