"""Calls the simulator without a socket, to drive the guard quickly through hours of traffic."""

import json
from collections.abc import Iterator

from gemini_quota.testing._fake import FakeGemini
from gemini_quota.testing._request import Json, Request
from gemini_quota.testing._response import Response


def send(gemini: FakeGemini, model: str, body: Json, *, stream: bool) -> Response:
    """Serve a request that arrives at once. The simulator need not be running."""
    request = _request(gemini, model, body, stream)
    gemini._dispatch(request)
    return gemini._serve(request)


def _request(gemini: FakeGemini, model: str, body: Json, stream: bool) -> Request:
    method = "streamGenerateContent" if stream else "generateContent"
    return Request(
        time=gemini._gate.clock.now(),
        model=model,
        method=method,
        path=f"/v1beta/models/{model}:{method}",
        body=body,
        headers={},
        key=gemini.api_key,
    )


def play(
    gemini: FakeGemini, model: str, body: Json, *, stream: bool, timeout: float
) -> Iterator[float | Json]:
    """Yields each answer or chunk, and the seconds that the caller must sleep in between.

    Raises what the SDK would. `timeout` bounds each silence.
    """
    request = _request(gemini, model, body, stream)
    if travel := gemini._dispatch(request):
        yield travel
    response = gemini._serve(request)
    try:
        for frame in (response.delay + response.wait, *response.frames):
            if isinstance(frame, bytes):
                if frame and response.status:
                    yield _read(frame, response.status)
            elif not isinstance(frame, int | float):
                raise TypeError("Reply(hold=event) needs a client with a socket.")
            elif frame:
                yield min(frame, timeout)
                if frame > timeout:
                    raise TimeoutError
        if response.status is None or response.broken:
            raise ConnectionResetError
    finally:
        response.release()


def _read(frame: bytes, status: int) -> Json:
    try:
        message: Json = json.loads(frame.removeprefix(b"data: "))
    except ValueError:
        message = {"message": frame.decode()}
    if status == 200 and "error" not in message:
        return message
    from google.genai import errors

    code = message["error"]["code"] if status == 200 else status
    raise (errors.ServerError if code >= 500 else errors.ClientError)(code, message)
