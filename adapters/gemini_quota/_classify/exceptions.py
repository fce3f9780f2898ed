"""Find Gemini's reply, or the failure to get one, in an exception.

Classes are recognised by package and name, so that none of their libraries is imported.
"""

import errno
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from json import JSONDecodeError

from gemini_quota._classify import wordings
from gemini_quota._classify.reply import Reply, attribute, body_of, status_of
from gemini_quota._classify.text import excerpt, flatten
from gemini_quota._classify.vendor import points_to_gemini
from gemini_quota._values.diagnosis import Diagnosis, Kind

# These bound the work on a chain of causes that is circular, or on a huge group.
MAX_CAUSES, _MAX_EXCEPTIONS = 16, 256

_GEMINI = {
    "gemini_quota.QuotaError",
    "google.APIError",
    "google.GeminiNextGenAPIClientError",
    "google.GenAiError",
    "google.GoogleAPIError",
    "google.UnknownApiResponseError",
    "langchain_google_genai.GoogleGenerativeAIError",
}
# In a stream, LangChain raises these with no status and no cause.
_IMPLIED_STATUS = {
    "langchain_google_genai.GoogleInvalidRequestError": 400,
    "langchain_google_genai.GoogleAuthenticationError": 401,
    "langchain_google_genai.GooglePermissionDeniedError": 403,
    "langchain_google_genai.GoogleModelNotFoundError": 404,
    "langchain_google_genai.GoogleRateLimitError": 429,
}
_NETWORK = {
    "aiohttp": "ClientConnectionError ClientPayloadError PayloadEncodingError",
    "anyio": "BrokenResourceError ClosedResourceError EndOfStream",
    "asyncio": "IncompleteReadError",
    "builtins": "ConnectionError TimeoutError",
    "google": "APIConnectionError NoResponseError TimeoutError TransportError",
    "http": "IncompleteRead",
    "httpcore": "NetworkError RemoteProtocolError TimeoutException",
    "httpx": "DecodingError TransportError",
    "langchain_google_genai": "GoogleConnectionError GoogleTimeoutError",
    "requests": "ChunkedEncodingError ConnectionError Timeout",
    "socket": "gaierror",
    "ssl": "SSLError",
    "urllib3": "ProtocolError TimeoutError",
}
_CLIENT_FAILURES = {
    **{f"{root}.{name}": Kind.NETWORK for root in _NETWORK for name in _NETWORK[root].split()},
    # These two are transport errors too, but a malformed URL or header causes them every time.
    "httpx.LocalProtocolError": Kind.OTHER,
    "httpx.UnsupportedProtocol": Kind.OTHER,
    "google.DefaultCredentialsError": Kind.AUTH,
    "google.RefreshError": Kind.AUTH,
}
_NO_ROUTE = {errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
_NOT_CONNECTED = {"httpx.ConnectError", "httpx.ConnectTimeout", "httpx.PoolTimeout"}
_OTHER_SDKS = {"anthropic.AnthropicError", "groq.GroqError", "openai.OpenAIError"}


def causes(error: BaseException) -> list[BaseException]:
    """List the error, what it was raised `from`, and a group's members, outermost first.

    `__context__` is not followed: a bug in the handler of a 429 is not a 429.
    """
    return list(islice(_descend(error, MAX_CAUSES), _MAX_EXCEPTIONS))


def diagnosis_on(error: BaseException) -> Diagnosis | None:
    """Return the diagnosis that a `QuotaError` carries, unless it was rebuilt from its message."""
    own = attribute(error, "diagnosis")
    return own if isinstance(own, Diagnosis) and own.kind is not Kind.OTHER else None


def reply_in(error: BaseException) -> Reply | None:
    """The reply that this exception carries, if it is Gemini's."""
    lineage = _lineage(error)
    # The SDK lets this error of the Live API through when it sends.
    if "websockets.ConnectionClosedError" in lineage:
        return Reply(flatten(str(error)))
    response = attribute(error, "response")
    status = status_of(error) or status_of(response)
    if not (_GEMINI.intersection(lineage) or (status and _was_for_gemini(error))):
        return None
    implied = next((_IMPLIED_STATUS[name] for name in lineage if name in _IMPLIED_STATUS), None)
    headers = attribute(response, "headers") or attribute(error, "headers")
    return Reply(_text(error), status or implied, headers)


def client_failure(error: BaseException) -> Diagnosis | None:
    """The diagnosis of a request that got no reply."""
    kinds = (_CLIENT_FAILURES.get(name) for name in _lineage(error))
    if not (kind := Kind.NETWORK if _is_temporary(error) else next(filter(None, kinds), None)):
        return None
    message = excerpt(flatten(str(error)))
    return Diagnosis(kind, message=message, evidence=excerpt(flatten(type(error).__name__)))


def never_connected(error: BaseException) -> bool:
    """Whether the request failed before any of it was sent."""
    return any(_NOT_CONNECTED.intersection(_lineage(link)) for link in causes(error))


def _is_temporary(error: BaseException) -> bool:
    """Whether this is a temporary fault, although its class is also raised for lasting ones."""
    lineage = _lineage(error)
    if "google.RefreshError" in lineage:
        text = flatten(repr(error)).lower()
        return bool(attribute(error, "retryable") or re.search(wordings.TOKEN_SERVICE_DOWN, text))
    if isinstance(error, JSONDecodeError):
        # The SDK parses a proxy's plain text if it is labelled as JSON, and the status is lost.
        return bool(re.match(wordings.GATEWAY, error.doc))
    if "aiohttp.ClientHttpProxyError" in lineage:
        return (status_of(error) or 0) >= 500
    return isinstance(error, OSError) and error.errno in _NO_ROUTE


def _descend(error: BaseException | None, depth: int) -> Iterator[BaseException]:
    if error is None or not depth:
        return
    if _OTHER_SDKS.intersection(_lineage(error)) and not _was_for_gemini(error):
        return
    yield error
    if not diagnosis_on(error):
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for inner in (error.__cause__, *members):
            yield from _descend(inner, depth - 1)


def _lineage(error: BaseException) -> list[str]:
    # httpx2 and httpcore2 are forks with the same classes.
    return [
        f"{cls.__module__.partition('.')[0].removesuffix('2')}.{cls.__name__}"
        for cls in type(error).__mro__
    ]


def _text(error: BaseException) -> str:
    body, details = attribute(error, "body"), attribute(error, "details")
    if isinstance(body, Mapping | list | str | bytes) and body:
        return flatten(body)
    if isinstance(details, Mapping) and details:
        return flatten(details)
    return flatten(body_of(attribute(error, "response")) or str(error))


def _was_for_gemini(error: BaseException) -> bool:
    """Whether an exception from a client that serves any vendor concerns Gemini."""
    request = attribute(error, "request") or attribute(error, "request_info")
    url = attribute(request, "url") or attribute(error, "url")
    model = attribute(error, "model") or attribute(error, "model_name")
    address = flatten(f"{url} {model}")
    return points_to_gemini(f"{address} {_text(error)}", flatten(body_of(request)))
