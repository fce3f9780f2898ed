"""The simulator as a long-running process."""

from collections.abc import Callable

from gemini_quota.testing._fake import FakeGemini
from gemini_quota.testing._request import Request
from gemini_quota.testing._response import Response
from gemini_quota.testing._service import Route


class Standalone(FakeGemini):
    """A simulator that reports each request and forgets it, so that memory stays flat."""

    def __init__(self, report: Callable[[Request], None], port: int, seed: int = 0) -> None:
        super().__init__(port=port, seed=seed)
        self._report = report

    def _serve(self, request: Request, route: Route | None = None) -> Response:
        response = self._service.respond(request, route)
        self._report(request)
        return response
