"""The routes of the Batch API and of the Files API that it depends on."""

import json
import re
import secrets
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, get_args
from urllib.parse import parse_qsl

from gemini_quota._values.diagnosis import Kind
from gemini_quota.testing import _embeddings, _generate_content
from gemini_quota.testing._batch_job import LIFETIME, BatchJob, result_of, rpc_status
from gemini_quota.testing._clock import VirtualClock
from gemini_quota.testing._errors import ApiError, bad_request, not_found, require_key
from gemini_quota.testing._failures import typical_error
from gemini_quota.testing._files import Files
from gemini_quota.testing._gate import Gate
from gemini_quota.testing._request import Json, Request, member
from gemini_quota.testing._response import Response, encode
from gemini_quota.testing._script import Failure

Action = Literal["upload", "create", "created", "job", "get", "list", "download", "cancel"]

_ROW_METHODS = {"batchGenerateContent": "generateContent", "asyncBatchEmbedContent": "embedContent"}
_PATH = re.compile(
    r"/(?:upload/)?(?P<version>\w+)/(?:(?P<name>(?P<collection>batches|files)(?:/[^/:]+)?)"
    rf"(?::(?P<method>\w+))?|models/[^/:]+:(?:{'|'.join(_ROW_METHODS)}))"
)
_LARGEST_INLINE = 20_000_000
_MOST_RUNNING = 100
_PAGE = 50
_NOT_PAID = {"code": 400, "message": "Precondition check failed.", "status": "FAILED_PRECONDITION"}


@dataclass(eq=False)
class BatchApi:
    """A simulator's `batch`: the settings of its Batch API, and the jobs that it has received.

    Each row is served like any request, so `reply`, `script` and `conditions` decide its answer
    and it appears in `requests`. It costs half, and uses none of the standard limits.
    """

    _gate: Gate
    _serve: Callable[[Request], Response]
    seconds: float | None = None
    """How long a new job takes. By default it is two minutes, and 43 more for 100,000 rows, if the
    simulator has a `VirtualClock` or `conditions`. Otherwise a job ends at once."""
    enqueued_tokens: int | None = None
    """The input tokens that a project's running jobs for one model may hold."""
    paid: bool = True
    """A key that is not paid for can create no job."""

    def __post_init__(self) -> None:
        self.jobs: list[BatchJob] = []
        """Every job that was accepted, also those that were deleted."""
        self._files = Files()
        self._failures: defaultdict[Action, deque[Failure]] = defaultdict(deque)
        self._lock = threading.Lock()

    @property
    def files(self) -> list[str]:
        """The names of the uploaded files that have not been deleted."""
        return list(self._files.uploaded)

    def fail(self, action: Action, *failures: Failure) -> None:
        """Queue failures, one for each of the next requests of this kind.

        "create" refuses a job, "created" accepts it and loses the reply, and "job" accepts it and
        lets it end in the error.
        """
        if action not in get_args(Action):
            raise ValueError(f"{action!r} is not an action. Use: {', '.join(get_args(Action))}.")
        self._failures[action].extend(failures)

    def serves(self, request: Request) -> bool:
        return not request.vertex and bool(_PATH.fullmatch(request.path))

    def route(self, verb: str, target: str, content: bytes, request: Request) -> Response | Json:
        query = dict(parse_qsl(target.partition("?")[2]))
        with self._lock:
            return self._route(request, verb, query, content)

    def _route(
        self, request: Request, verb: str, query: dict[str, str], content: bytes
    ) -> Response | Json:
        path, files = _PATH.fullmatch(request.path), self._files
        assert path
        name = path["name"]
        if "upload_id" in query:
            return files.continue_upload(request, query["upload_id"], content)
        require_key(request)
        match verb, path["collection"], path["method"]:
            case _ if path["version"] != "v1beta" and path["collection"] != "files":
                pass
            case "POST", None, _:
                return self._create(request, len(content))
            case "GET", "batches", None if name == "batches":
                self._check(request, "list")
                return self._page(request, query)
            case "GET", "batches", None:
                self._check(request, "get")
                return self._job(request, name).operation()
            case "POST", "batches", "cancel":
                self._check(request, "cancel")
                self._job(request, name).cancel()
                return {}
            case "DELETE", "batches", None:
                self._job(request, name).deleted = True  # It goes on running, and is billed.
                return {}
            case "POST", "files", None:
                self._check(request, "upload")
                return files.begin_upload(request)
            case "GET", "files", None if name == "files":
                return files.listing(request)
            case "GET", "files", None:
                return files.get(request, name).resource()
            case "GET", "files", "download":
                self._check(request, "download")
                return self._download(request, name)
            case "DELETE", "files", None:
                return files.delete(request, name)
        raise not_found(request, f"{request.path} was not found.")

    def _create(self, request: Request, size: int) -> Json:
        self._check(request, "create")
        if not self.paid:
            raise ApiError(Kind.BAD_REQUEST, 400, {"error": _NOT_PAID})
        if size > _LARGEST_INLINE:
            raise bad_request(request, "Request payload size exceeds the limit: 20971520 bytes.")
        batch = request.body["batch"]
        source = member(batch, "input_config")
        keys, bodies = zip(*self._lines(request, source), strict=True)
        method = _ROW_METHODS[request.method]
        rows = [
            replace(request, method=method, body=body, served_tier="batch", texts=[])
            for body in bodies
        ]
        job = BatchJob(
            name=f"batches/{secrets.token_hex(18)}",
            display_name=member(batch, "display_name", ""),
            model=request.model,
            project=request.project,
            clock=self._gate.clock,
            created=self._gate.clock.now(),
            seconds=self._duration(len(rows)),
            tokens=sum(map(_input_tokens, rows)),
            keys=keys,
            from_file=member(source, "file_name") is not None,
            embeds=method == "embedContent",
        )
        self._enqueue(request, job)
        self._run(request, job, rows)
        self._check(request, "created")
        return job.operation()

    def _duration(self, rows: int) -> float:
        if self.seconds is not None:
            return self.seconds
        takes_time = isinstance(self._gate.clock, VirtualClock) or self._gate.settings.conditions
        return 60 * (2 + 43 * rows / 100_000) if takes_time else 0

    def _lines(self, request: Request, source: Json) -> Iterator[tuple[str | None, Json]]:
        if name := member(source, "file_name"):
            for line in map(json.loads, self._files.get(request, name).content.splitlines()):
                yield line.get("key"), line["request"]
        else:
            for line in source["requests"]["requests"]:
                yield line.get("metadata", {}).get("key"), line["request"]

    def _enqueue(self, request: Request, job: BatchJob) -> None:
        """Accept the job. If the queue is full or the job can never fit, give a bare 429."""
        running = [each for each in self.jobs if each.project == job.project and not each.done]
        tokens = job.tokens + sum(each.tokens for each in running if each.model == job.model)
        too_many = self.enqueued_tokens is not None and tokens > self.enqueued_tokens
        if too_many or len(running) >= _MOST_RUNNING:
            raise typical_error(request, Kind.UNKNOWN_429)
        self.jobs.append(job)

    def _run(self, request: Request, job: BatchJob, rows: list[Request]) -> None:
        if failures := self._failures["job"]:
            error = self._gate.error(request, failures.popleft())
            job.outcome, job.error = "FAILED", rpc_status(error.status, encode(error.body))
        elif job.seconds <= LIFETIME:
            job.rows = rows
            for row in rows:
                response = self._serve(row)
                response.release()
                job.results.append(result_of(response))

    def _page(self, request: Request, query: dict[str, str]) -> Json:
        jobs, start = self._visible(request)[::-1], int(query.get("pageToken", 0))
        end = start + min(int(query.get("pageSize", _PAGE)), _PAGE)
        page: Json = {"operations": [job.operation() for job in jobs[start:end]]} if jobs else {}
        return page | ({"nextPageToken": str(end)} if end < len(jobs) else {})

    def _job(self, request: Request, name: str) -> BatchJob:
        for job in self._visible(request):
            if job.name == name:
                return job
        raise not_found(request)

    def _download(self, request: Request, name: str) -> Response:
        for job in self._visible(request):
            if job.results_file == name and job.state == "SUCCEEDED":
                return Response(200, [job.result_lines()])
        raise bad_request(request, "Only GENERATED files can be downloaded.")

    def _visible(self, request: Request) -> list[BatchJob]:
        return [job for job in self.jobs if job.project == request.project and not job.deleted]

    def _check(self, request: Request, action: Action) -> None:
        if failures := self._failures[action]:
            raise self._gate.error(request, failures.popleft())


def _input_tokens(row: Request) -> int:
    if row.method == "embedContent":
        return _embeddings.read(row).text_tokens
    return _generate_content.read(row.body).text_tokens
