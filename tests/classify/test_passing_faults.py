"""Faults on the way to the model, which pass or last whatever their status or class says."""

import errno
import json

import anyio
import httpx
import pytest
from google.auth.exceptions import RefreshError

from gemini_quota import Kind, classify
from gemini_quota._classify.log import last_error
from gemini_quota._classify.rejections import may_have_been_accepted
from gemini_quota.testing import Failure
from tests.classify.payloads import as_text, rpc
from tests.frameworks import INSTALLED
from tests.names import FLASH, PRO

CANNOT_FETCH = (
    "Cannot fetch content from the provided URL. Check https://storage.googleapis.com/timeout.png "
    "against the site's robots.txt. Status: "
)
PASSING = [
    *(
        CANNOT_FETCH + status
        for status in (
            "URL_REJECTED-REJECTED_RATE_LIMITED",
            "URL_REJECTED-REJECTED_PROXY_THROTTLED",
            "URL_REJECTED-REJECTED_FC_TOO_MANY_PENDING",
            "URL_REJECTED-REJECTED_RPC_APP_ERROR",
            "URL_REJECTED-REJECTED_DEADLINE_EXCEEDED",
            "URL_TIMEOUT-TIMEOUT_FETCHPROXY",
            "URL_UNREACHABLE-UNREACHABLE_5xx",
            "URL_UNREACHABLE-UNREACHABLE_NO_RESPONSE",
        )
    ),
    "Failed to download the file: the host is temporarily unavailable.",
    "Timeout while downloading the image.",
]
LASTING = [
    CANNOT_FETCH + status
    for status in (
        "URL_ROBOTED-ROBOTED_DENIED",
        "URL_REJECTED-REJECTED_ROBOTS_DENIED",
        "URL_ERROR-ERROR_NOT_FOUND",
        "URL_ERROR-ERROR_AUTHENTICATION",
    )
]


@pytest.mark.parametrize("message", PASSING + LASTING)
def test_the_reason_for_a_failed_fetch_outranks_its_status(message):
    kind = Kind.OVERLOADED if message in PASSING else Kind.BAD_REQUEST
    for body in (message, *(rpc(status, message) for status in (400, 403, 404, 429, 500))):
        assert classify(body).kind is last_error(as_text(body)).kind is kind


@pytest.mark.parametrize(
    "message",
    [
        CANNOT_FETCH + "URL_REJECTED-REJECTED_UNSUPPORTED_SCHEME",
        "Cannot fetch content from the provided URL.",
        "Invalid value at 'contents', 'Status: URL_TIMEOUT'",
    ],
)
def test_a_failed_fetch_that_gives_no_passing_reason_is_a_bad_request(message):
    assert classify(rpc(400, message)).kind is Kind.BAD_REQUEST


@pytest.mark.parametrize("framework", INSTALLED)
def test_a_rate_limited_url_is_asked_for_again_of_the_same_model(framework, gemini, guard):
    gemini.script(*(Failure(status=status, body=rpc(status, PASSING[0])) for status in (400, 429)))
    assert framework(guard, [PRO, FLASH]).ask()["attempts"] == 3
    assert {request.model for request in gemini.requests} == {PRO}


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (RefreshError("Later.", retryable=True), Kind.NETWORK),
        (RefreshError("No token.", json.dumps(rpc(503, "Down."))), Kind.NETWORK),
        (RefreshError("No token.", json.dumps(rpc(403, "Denied."))), Kind.AUTH),
        (RefreshError("invalid_grant: Token has been revoked."), Kind.AUTH),
        (json.JSONDecodeError("Expecting value", "no healthy upstream", 0), Kind.NETWORK),
        (json.JSONDecodeError("Expecting value", "Here is your JSON:", 0), Kind.OTHER),
        (OSError(errno.ENETUNREACH, "Network is unreachable"), Kind.NETWORK),
        (OSError(errno.ENOSPC, "No space left on device"), Kind.OTHER),
        (httpx.DecodingError("The gzip stream was cut."), Kind.NETWORK),
        (anyio.ClosedResourceError(), Kind.NETWORK),
    ],
    ids=repr,
)
def test_an_exceptions_reason_outranks_its_class(error, kind):
    assert classify(error).kind is kind


def test_a_pasted_outage_of_the_token_service_is_not_a_bad_key():
    line = "google.auth.exceptions.RefreshError: ('{}: No.', {{}})"
    assert last_error(line.format("internal_failure")).kind is Kind.NETWORK
    assert last_error(line.format("invalid_grant")).kind is Kind.AUTH


def test_only_a_refusal_or_a_failed_connect_proves_that_nothing_started():
    def accepted(error):
        return may_have_been_accepted(classify(error), error)

    assert not any(map(accepted, [rpc(429, "No."), rpc(503, "No."), httpx.ConnectError("No")]))
    assert all(map(accepted, [rpc(500, "No."), rpc(504, "No."), httpx.ReadTimeout("No")]))
