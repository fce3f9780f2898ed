"""Why a row has no answer, in a form from which each of its callers can raise its own error."""

from typing import Any, NamedTuple

from gemini_quota._batch.api import Operation, Result
from gemini_quota._call import ticket
from gemini_quota._call.ticket import Verdict
from gemini_quota._classify.codes import GRPC, status_named


class Fault(NamedTuple):
    status: int
    body: Any
    verdict: Verdict | None = None

    def error(self) -> Exception:
        """A new exception each time, since a shared one would collect every caller's traceback."""
        from google.genai import errors

        kind = errors.ServerError if self.status >= 500 else errors.ClientError
        return kind(self.status, self.body)


def _of_status(error: dict[str, Any], verdict: Verdict | None = None) -> Fault:
    """A row's or a job's error has a gRPC code, where the SDK's errors have an HTTP status."""
    code = error.get("code", 0)
    status, name = status_named(str(code)), GRPC.get(code, error.get("status"))
    if status is None:
        status, name = 500, "INTERNAL"
    verdict = ticket.CANCELLED if name == "CANCELLED" else verdict
    return Fault(status, {"error": error | {"code": status, "status": name}}, verdict)


CANCELLED = _of_status({"code": 1, "message": "The batch job was cancelled or deleted."})
EXPIRED = _of_status({"code": 4, "message": "The batch job expired."}, ticket.EXPIRED)
TOO_LATE = _of_status({"code": 4, "message": "The batch job took too long."}, ticket.TOO_LATE)
_MISSING = _of_status({"message": "The batch job ended without a result for this request."})


def of_exception(error: Exception, verdict: Verdict | None = None) -> Fault:
    """For a request to the Batch API that failed."""
    from google.genai.errors import APIError

    if isinstance(error, APIError):
        return Fault(error.code, error.details, verdict)
    message = f"The request to the Batch API failed with {type(error).__name__}."
    return _of_status({"code": 14, "message": message}, verdict)


def outcome_of(result: Result | None, job: Operation) -> bytes | Fault:
    """The row's response or its fault. A job's state alone never makes a row a success."""
    if result and result.response and not result.error:
        return bytes(result.response)
    if job.state in ("CANCELLED", "EXPIRED"):
        return CANCELLED if job.state == "CANCELLED" else EXPIRED
    error = (result and result.error) or job.error
    return _of_status(error) if error else _MISSING
