"""The server's name for an error, and the HTTP status that goes with it."""

import re

from gemini_quota._classify.text import field

# The names that google.rpc and the Interactions API use. Most differ only in case.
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
_GRPC_NAMES = """CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS
    PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED
    INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED"""
GRPC = dict(enumerate(_GRPC_NAMES.split(), start=1))
_KNOWN = "|".join(_STATUS)
ANY_NAME = _KNOWN.replace("_", "_?")
"""A pattern for lower-cased text, which finds the names in camel case too."""
_CAMEL = "|".join(name.title().replace("_", "") for name in _STATUS)

_HTTP = r"[45]\d\d\b"
_NAME = r"""(?<=["'])[a-z][a-z_]{2,60}(?=["'])"""
_KNOWN_NAME = rf"""(?<=["'])(?:{_KNOWN})(?=["'])"""
# An operation's error has a number and a message. A number alone may be a process's exit code.
_GRPC_NUMBER = (
    r"""\bcode["']?[:=] ?(\d\d?)(?=\s?\}|,? ?\s?["']?(?:message|details)\b|,\s{0,2}["'}])"""
)
# Words such as INTERNAL are too common in logs to count alone.
_NAME_IN_PROSE = (
    r"(?:\b[45]\d\d |StatusCode\.|\(|(?:Status|Exception): |Error: \d\d? "
    r"|(?<!CloseCode\.)\b(?=[A-Z]++_))"
    rf"({_KNOWN.upper()})\b"
    # These are from the Live API's close frames, and from gRPC in Go and .NET.
    rf"|generic::({_KNOWN})\b"
    rf"""|(?:\bcode = |StatusCode(?:="?| is ))({_CAMEL})\b"""
)
# The repr of one of google-api-core's exceptions leaves out the status, as Java's may.
_CLASS = (
    r"\b(ResourceExhausted|TooManyRequests|DeadlineExceeded|GatewayTimeout|ServiceUnavailable"
    r"|InternalServerError|InvalidArgument|FailedPrecondition|PermissionDenied|Unauthenticated)"
    r"""(?:\(["']|>|Exception: )"""
)
_CLOSE_CODE = (
    r"""(?:\b(?:received|sent|[Cc]lose[d:]?|[Cc]ode["']?[:=]?) ?|APIError(?:: |\(["'])"""
    r"""|CloseCode\.\w{1,30}: |\A)"""
    r"""(10(?:0[1-9]|1[1-4]))(?= \(| None\.|>?[,:]?\s{0,2}["']?(?i:reason))"""
)
_REASON = (
    "Bad Request|Unauthorized|Payment Required|Forbidden|Not Found|Request Timeout|"
    "Too Many Requests|Internal Server Error|Bad Gateway|Service Unavailable|Gateway Time-?out"
)
# A status that exists. Before a plural or a unit it is a count, as in "returned 503 rows".
_NUMBER = (
    r"(4(?:[01]\d|2[1-9]|31|51|99)|5[0-3]\d)(?![\w%]|[.,:/]\d|-\w"
    r"| (?!status|this|occurs|happens|contents)(?:[a-z]{3,20}s|ms)\b(?![./]\w))"
)
_STATUS_IN_PROSE = (
    r"""(?:\b(?i:HTTP(?:/[\d.]{1,3})?|(?:error|(?<!exit )status)(?:[ _]?code)?)["']?[:=]? ?\[?"""
    r"""|\bexceptions\.\w{1,40}: |\b(?:Client|Server|Api|API)(?:Error|Exception)(?:: |\(["'])"""
    r"|does not indicate success: |: \[(?=\d{3} \])"
    rf"|(?<![\w.:,-])(?=\d{{3}}(?::| -)? [(\"]?(?:{_REASON}"
    rf"|[A-Z]{{3,}}_[A-Z]|UNAVAILABLE|INTERNAL))"
    r"|\A(?=\d{3} (?:[A-Z]|models/)))"
    rf"{_NUMBER}"
)
_SENDER = r"server|service|api|gemini|google|vertex(?: ai)?|endpoint|upstream|request|call"
_STATUS_IN_SENTENCE = (
    # "status code of 503", "response code was unacceptable: 503"
    r"(?i)(?:(?:(?:status|response|http|error)[ _-]?code|(?<!exit )\bstatus|\bhttp)"
    r"(?: (?:of|is|was|\w{1,20}(?=:))){0,2}[ :=(\[`*'\"]{1,4}"
    # "API error (503)", "ClientResponseError: 503, message="
    r"|(?:error|exception|response)(?:\$\w{1,40})?:? ?(?:[(\[](?=\d{3}[)\]])|(?=\d{3} : ))"
    r"|responseerror: (?=\d{3}, )"
    # "the server returned 503", "request failed: 503", "responded with code 503"
    rf"|\b(?:(?:{_SENDER})(?: has| keeps| is)? (?:return|respond|repl[iy]|answer|fail|g[ai]ve)"
    r"\w{0,3}|responded(?= with)|failed(?= with a)|returned(?= code))"
    r"(?: with)?(?: an?)?(?: code)?:? \(?"
    # "expected 200 but got 503", "got a 503 error", "received 503 from the API"
    r"|\b200,? (?:ok,? )?(?:but )?(?:got|received|was) |\b(?:an?|got|getting|received|with) "
    rf"(?=\d{{3}} (?:error|status|response|from (?:the )?(?:{_SENDER}))\b(?! \w+s\b)))"
    # These leads are weaker, so only the end of a clause or a linking word may follow.
    rf"{_NUMBER}(?! (?!(?:error|status|response|and(?! \d)|but|from|for|when|while|after|on|at"
    rf"|with|during|instead|again|because|{_REASON})\b)[a-z\d%])"
)


def read_code(body: str) -> str | None:
    for pattern in (_KNOWN_NAME, _NAME):
        if name := field("code", body, pattern) or field("status", body, pattern):
            return name
    if match := re.search(_NAME_IN_PROSE, body):
        return _in_capitals(match[1] or match[2] or match[3])
    return None


def implied_code(body: str, outer: int | None) -> str | None:
    """Return the name that a gRPC number or an exception's class stands for."""
    number = re.search(_GRPC_NUMBER, body)
    # Gateways number their own errors from 1, and raise classes of their own choice.
    if number and (outer is None or int(number[1]) > 2):
        return GRPC.get(int(number[1]))
    if outer is None and not field("code", body, _HTTP) and (named := re.search(_CLASS, body)):
        return _in_capitals(named[1])
    return None


def read_close_code(text: str) -> int | None:
    """Return the code with which a WebSocket of the Live API was closed."""
    match = re.search(_CLOSE_CODE, text)
    return int(match[1]) if match else None


def read_status(body: str, code: str | None, outer: int | None) -> int | None:
    """Prefer the body's status to the `outer` one, which a gateway or LangChain may have chosen."""
    if number := field("code", body, _HTTP):
        return int(number)
    named = status_named(code or "")
    # One name serves several statuses. RESOURCE_EXHAUSTED also comes with a 402.
    if named and outer and (outer == 402 or min(named, outer) >= 500):
        return outer
    return named or outer or (500 if code == "UNKNOWN" else None)


def status_named(code: str) -> int | None:
    if code.isdecimal():
        return int(code) if 400 <= int(code) < 600 else status_named(GRPC.get(int(code), ""))
    return _STATUS.get(code.lower())


def status_in_prose(text: str) -> int | None:
    found = re.findall(_STATUS_IN_PROSE, text) or re.findall(_STATUS_IN_SENTENCE, text)
    return int(found[-1]) if found else None


def _in_capitals(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
