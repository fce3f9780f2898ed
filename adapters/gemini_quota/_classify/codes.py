"""The server's name for an error, and the HTTP status that goes with it."""

import re

from gemini_quota._classify.text import field

# google.rpc's names and the Interactions API's, which mostly differ in case alone.
_NAMES = {
    400: "invalid_argument failed_precondition out_of_range invalid_request bad_request "
    "parameter_unknown missing_thought_signature",
    401: "unauthenticated unauthorized authentication",
    402: "payment_required",
    403: "permission_denied forbidden",
    404: "not_found model_not_found",
    409: "already_exists aborted",
    429: "resource_exhausted too_many_requests rate_limit_exceeded quota_exceeded",
    499: "cancelled",
    500: "internal internal_error internal_server_error api_error server_error data_loss",
    501: "unimplemented",
    502: "bad_gateway",
    503: "unavailable service_unavailable overloaded",
    504: "deadline_exceeded gateway_timeout",
}
_STATUS = {name: status for status, names in _NAMES.items() for name in names.split()}
_GRPC = {3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 13: 500, 14: 503, 16: 401}

_NAME = r"""(?<=["'])[a-z][a-z_]{2,60}(?=["'])"""
# Words such as INTERNAL are too common in logs to count alone.
_NAME_IN_PROSE = (
    r"(?:\b[45]\d\d |StatusCode\.|\(|\b(?=[A-Z]++_))"
    rf"({'|'.join(_STATUS).upper()})\b"
)
_REASON = (
    "Bad Request|Unauthorized|Payment Required|Forbidden|Not Found|Request Timeout|"
    "Too Many Requests|Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time-?out"
)
_STATUS_IN_PROSE = (
    r"""(?:\b(?i:HTTP(?:/[\d.]{1,3})?|(?:error|status)(?:[ _]?code)?)["']?[:=]? ?\[?"""
    r"|\bexceptions\.\w{1,40}: "
    rf"|(?<![\w.:,-])(?=\d{{3}}:? (?:{_REASON}|[A-Z]{{3,}}_[A-Z]|UNAVAILABLE|INTERNAL))"
    r"|\A(?=\d{3} (?:[A-Z]|models/)))"
    r"([45]\d\d)(?![\w]|[.,]\d)"
)


def read_code(body: str) -> str | None:
    names = [name for key in ("code", "status") if (name := field(key, body, _NAME))]
    known = [name for name in names if name.lower() in _STATUS]
    if known or names:
        return (known or names)[0]
    match = re.search(_NAME_IN_PROSE, body)
    return match[1] if match else None


def read_status(body: str, code: str | None, outer: int | None) -> int | None:
    """The body outranks the status around it, which a gateway or LangChain may have chosen."""
    if number := field("code", body, r"[45]\d\d\b"):
        return int(number)
    named = status_named(code or field("code", body, r"\d\d?(?=\s?[,}])") or "")
    # A name is less exact than a status of its own class: RESOURCE_EXHAUSTED comes with 402 too.
    if named and outer and (outer == 402 or min(named, outer) >= 500):
        return outer
    return named or outer


def status_named(code: str) -> int | None:
    if code.isdecimal():
        return int(code) if 400 <= int(code) < 600 else _GRPC.get(int(code))
    return _STATUS.get(code.lower())


def status_in_prose(text: str) -> int | None:
    found = re.findall(_STATUS_IN_PROSE, text)
    return int(found[-1]) if found else None
