"""Errors as forums, wrappers and other languages leave them, in `classify` and in a log."""

import csv
import html
import io
import json
import re
import traceback

import pytest
from google.genai import errors, types
from websockets.exceptions import ConnectionClosedError
from websockets.frames import Close

from gemini_quota import Kind, classify
from gemini_quota._classify.log import last_error
from gemini_quota.testing import Failure
from tests.classify.payloads import (
    DAY,
    MINUTE,
    MODEL,
    as_text,
    assert_matches,
    metric,
    quota,
    recorded,
    rpc,
)
from tests.frameworks import INSTALLED
from tests.names import FLASH

BODY = quota({MINUTE: 15, DAY: 250}, delay=7.25)
URL = f"https://generativelanguage.googleapis.com/v1beta/models/{MODEL}:generateContent"
both_readers = pytest.mark.parametrize("read", [classify, last_error])


def curled(text, quote='"', pair="\u201c\u201d"):
    return re.sub(f"{quote}([^{quote}]*){quote}", rf"{pair[0]}\1{pair[1]}", text)


def in_go(value):
    if isinstance(value, dict):
        return f"map[{' '.join(f'{name}:{in_go(value[name])}' for name in sorted(value))}]"
    return f"[{' '.join(map(in_go, value))}]" if isinstance(value, list) else str(value)


def in_csv(text):
    csv.writer(row := io.StringIO()).writerow(["12:00:00", "ERROR", text])
    return row.getvalue()


def printed(error):
    return "".join(traceback.format_exception(error))


def closed(code, reason):
    return ConnectionClosedError(Close(code, reason), Close(code, reason), rcvd_then_sent=True)


NOTATIONS = {
    "curly": curled(as_text(BODY)),
    "curly repr": curled(repr(BODY), "'", "\u2018\u2019"),
    "german": curled(as_text(BODY), pair="\u201e\u201c"),
    "markdown": curled(as_text(BODY)).replace("\\", ""),
    "html": html.escape(as_text(BODY)),
    "csv": in_csv(as_text(BODY)),
    "repr": repr(errors.ClientError(429, BODY)),
    "repr of a repr": repr(RuntimeError(repr(errors.ClientError(429, BODY)))),
    "ruby": json.dumps(BODY, separators=(", ", "=>")),
    "spring": as_text(BODY).replace("\n", "<EOL>"),
    "node": "data: " + " +\n  ".join(map(repr, as_text(BODY).splitlines(keepends=True))),
    "go": f"Error 429, Message: {BODY['error']['message']}, Status: RESOURCE_EXHAUSTED, "
    f"Details: {in_go(BODY['error']['details'])}",
    "group": printed(ExceptionGroup("tasks", [errors.ClientError(429, BODY), ValueError("[")])),
    "nested group": printed(
        ExceptionGroup("all", [KeyError(), ExceptionGroup("some", [Exception(as_text(BODY))])])
    ),
    "repr of a group": repr(ExceptionGroup("tasks", [errors.ClientError(429, BODY), KeyError()])),
}
WORDINGS = {
    Kind.RATE_LIMIT: [
        f'{{"code": 8, "message": "Quota exceeded for {metric(MINUTE)}: {MINUTE}"}}',
        "received 1011 (internal error) generic::resource_exhausted: Maximum concurrent se",
    ],
    Kind.UNKNOWN_429: [
        "{'code': 8, 'message': 'No.'}",
        "rpc error: code = ResourceExhausted desc = No.",
        'Grpc.Core.RpcException: Status(StatusCode="ResourceExhausted", Detail="No.")',
        "Response status code does not indicate success: 429 (Too Many Requests).",
        "com.google.genai.errors.ClientException: 429 . No.",
        "ResourceExhausted('No.')",
        "Polling.\nRuntimeError: The video failed: {'code': 8, 'message': 'No.'}",
        "Close(code=<CloseCode.INTERNAL_ERROR: 1011>, reason='You exceeded your current quota')",
        "RetryError[<Future at 0x7f state=finished raised ResourceExhausted>]",
        f"[GoogleGenerativeAI Error]: Error fetching from {URL}: [429 ] No.",
    ],
    Kind.CAPACITY: ['{"code": 8, "message": "The service is experiencing high load."}'],
    Kind.OVERLOADED: [
        '{"name": "operations/7", "done": true, "error": {"code": 13, "message": "Oops."}}',
        '{\n  "message": "Oops.",\n  "code": 14\n}',
        'code: 4\nmessage: "Too slow."',
        "JobError(code=2, details=None, message='Oops.')",
        "Error: 14 UNAVAILABLE: Not now.",
        "io.grpc.StatusRuntimeException: UNAVAILABLE: Not now.",
        "rpc error: code = Unavailable desc = Not now.",
        "Error 500, Message: Oops., Status: INTERNAL, Details: []",
        "com.google.genai.errors.ServerException: 503 . Not now.\n\tat App.main(App.java:429)",
        "ServiceUnavailable('Not now.')",
        "Session closed, code: 1011, reason: Oops.",
    ],
    Kind.NETWORK: [
        "ReadTimeout('')",
        "TimeoutError()",
        "ServerDisconnectedError('Server disconnected')",
        "ClientPayloadError(\"<ContentLengthError: 400, message='Not enough data.'>\")",
        f'Post "{URL}": context deadline exceeded',
        f"request to {URL} failed, reason: read ECONNRESET",
        "java.net.SocketTimeoutException: timeout",
    ],
    Kind.AUTH: ["{'code': 7, 'message': 'No.'}", "PermissionDenied('No.')"],
    Kind.BAD_REQUEST: ["{'code': 3, 'message': 'No.'}", "rpc error: code = InvalidArgument desc"],
}
CLOSINGS = [
    (1011, "You exceeded your current quota, please check your plan and bil", Kind.UNKNOWN_429),
    (1011, "Quota exceeded for quota metric 'Requests per day' and limit 'Re", Kind.DAILY_QUOTA),
    (1011, "Your prepayment credits are depleted.", Kind.BILLING),
    (1011, "Quota exceeded.", Kind.UNKNOWN_429),
    (1011, "Internal error occurred.", Kind.OVERLOADED),
    (1011, "keepalive ping timeout", Kind.NETWORK),
    (1006, "Abnormal closure.", Kind.NETWORK),
    (1007, "API key not valid.", Kind.AUTH),
    (1007, "Cannot extract voices from this request.", Kind.BAD_REQUEST),
    (1008, f"models/{MODEL} is not found for API version v1", Kind.MODEL_UNAVAILABLE),
    (1008, "Publisher Model `projects/7/locations/global/publi", Kind.MODEL_UNAVAILABLE),
    (1008, "The operation was aborted.", Kind.OVERLOADED),
]


@both_readers
@recorded(file="data/pasted-errors.jsonl")
def test_recorded_pastes_get_their_labels(sample, read):
    found = read(as_text(sample["body"]))
    assert_matches(sample, found.kind, found.retry_after)
    assert (found.dimension, found.model) == (sample["dimension"], sample["model"])


@both_readers
@pytest.mark.parametrize("text", NOTATIONS.values(), ids=NOTATIONS)
def test_the_notation_makes_no_difference(text, read):
    found = read(text)
    assert (found.kind, found.limit, found.quota_id) == (Kind.DAILY_QUOTA, 250, DAY)
    assert (found.model, found.retry_after, found.status) == (MODEL, 7.25, 429)
    assert found.message.startswith("Over quota") and found.message.endswith("7.25s.")


@both_readers
@pytest.mark.parametrize(("kind", "text"), [(k, text) for k in WORDINGS for text in WORDINGS[k]])
def test_other_clients_wordings_get_their_kind(kind, text, read):
    assert read(text).kind is kind


@pytest.mark.parametrize(("code", "reason", "kind"), CLOSINGS)
def test_the_live_apis_reason_outranks_its_close_code(code, reason, kind):
    frames = 'Traceback (most recent call last):\n  File "google/genai/live.py", line 9\n'
    for error in (errors.APIError(code, reason), closed(code, reason)):
        assert classify(error).kind is kind
        assert last_error(str(error)).kind is kind
        assert last_error(frames + printed(error)).kind is kind


def test_an_operation_or_job_is_read_as_it_is():
    operation = types.GenerateVideosOperation(error={"code": 14, "message": "Not now."})
    job = types.BatchJob(error=types.JobError(code=8, message="No."))
    assert classify(operation).kind is Kind.OVERLOADED
    assert classify(job).kind is classify(job.error).kind is Kind.UNKNOWN_429
    assert classify(types.GenerateVideosOperation(done=True)).kind is Kind.OTHER


@pytest.mark.parametrize("framework", INSTALLED)
def test_a_400_that_passes_is_waited_out(framework, gemini, guard):
    body = rpc(400, "Service agents are being provisioned.", name="FAILED_PRECONDITION")
    gemini.script(Failure(status=400, body=body))
    assert framework(guard, [FLASH]).ask()["attempts"] == 2
    assert (len(gemini.refused), len(gemini.answered)) == (1, 1)


def test_a_gateways_own_number_does_not_outrank_its_status():
    assert classify({"code": 1, "message": "No."}, status=429).kind is Kind.UNKNOWN_429


def test_a_group_gives_its_last_error_from_gemini():
    members = [errors.ServerError(503, rpc(503, "Busy.")), errors.ClientError(429, BODY)]
    group = ExceptionGroup("all", [ExceptionGroup("some", members), *[KeyError()] * 40])
    assert classify(group).kind is last_error(printed(group)).kind is Kind.DAILY_QUOTA
    assert classify(ExceptionGroup("bugs", [KeyError(), ValueError("429")])).kind is Kind.OTHER


@pytest.mark.parametrize(
    "line",
    [
        "worker exited with code: 1",
        "redis.exceptions.ConnectionError: Connection reset by peer",
        "chat: received 1011 (internal error); then sent 1011 (internal error)",
        "The shop is closed. Please try again later.",
        "login: access was refused.",
    ],
)
def test_other_programs_failures_are_not_geminis(line):
    assert last_error(f"12:00:00 INFO started.\n12:00:01 ERROR {line}") is None
    assert last_error(f"{BODY}\n12:00:01 ERROR {line}").kind is Kind.DAILY_QUOTA


@both_readers
@pytest.mark.parametrize(("status", "kind"), [(503, Kind.OVERLOADED), (429, Kind.UNKNOWN_429)])
@pytest.mark.parametrize(
    "sentence",
    [
        "the response has a status code of {}",
        "DioException: the response has a status code of {} and so it was thrown.\n"
        "See https://developer.mozilla.org/en-US/docs/Web/HTTP/Status\n#0 main (app.dart:404)",
        "the server responded with a status of {} ()",
        "WebException: The remote server returned an error: ({}) No.",
        "java.io.IOException: Server returned HTTP response code: {} for URL: " + URL,
        "Response status code was unacceptable: {}.",
        "Exception: Request failed for " + URL + " returned code {}.",
        "Gemini API error ({}): no body",
        "API request failed: {}",
        "The endpoint replied with {} after 3 tries",
        "I keep getting a {} error",
        "badResponse({})",
        "HTTP status was {}",
        "Received {} from the Gemini API",
        "Expected status code 200 but got {}",
        "ClientResponseError: {}, message='No.'",
        "feign.FeignException$Failed: [{}] during [POST]",
        "it responded with code {}",
    ],
)
def test_a_status_in_a_sentence_is_read(sentence, status, kind, read):
    found = read(sentence.format(status))
    assert (found.kind, found.status) == (kind, status)


@pytest.mark.parametrize(
    "sentence",
    [
        "The Gemini API returned 503 rows",
        "Gemini answered 429 questions in 500 ms",
        "Checked the status of 503 orders with Gemini",
        "Gemini found 500 errors in line 429",
        "Gemini wrote a summary with 500 error messages",
        "the response has a length of 503",
        "the response has a status code of 5030",
        "Gemini's call returned 429.5",
        "len() returned 503",
        "zip code 503",
        "Error: 503 rows were skipped",
        "listening on http 443",
        "exit status 503",
        "Gemini returned 500 in total",
    ],
)
def test_another_number_in_a_sentence_is_not_a_status(sentence):
    assert classify(sentence).kind is Kind.OTHER
    assert last_error(sentence) is None


def test_a_pasted_status_of_another_host_is_not_geminis():
    assert last_error("https://shop.example/cart responded with a status of 503") is None
