"""What an error states, before any judgement of what it means."""

import re
from dataclasses import dataclass

from gemini_quota._classify.codes import (
    implied_code,
    read_close_code,
    read_code,
    read_status,
    status_in_prose,
    status_named,
)
from gemini_quota._classify.delay import longest_delay
from gemini_quota._classify.reply import Reply
from gemini_quota._classify.text import excerpt
from gemini_quota._classify.vendor import is_foreign
from gemini_quota._classify.violations import Violation, read_violations

ENVELOPE = r"""(?:["']error["']|\berror): ?\{"""
# How LangChain reports an error event of the Interactions API, under a status of its own choice.
_INTERACTION = (
    r"Interaction '[^']{0,200}' on model '[^']{0,200}' (\w{1,20})[:.] ?(?:\[(\w{1,60})\] )?"
)
# Undoing the escapes left quotes inside the message, so it ends where the next field begins.
_MESSAGE = (
    r"""\b(?:message["']?[:=]|details =|Detail=) ?(["'])(.*?)"""
    r"""(?:\1(?=,? ?(?:[}\n]|\Z)|\)++(?:\n|\Z)|, ?["']?[\w@]{1,40}["']?[:=])|\Z)"""
)
# The unquoted message of Go's SDK, of its gRPC, or of a close frame, which repeats its reason.
_BARE_MESSAGE = (
    r"(?:\d, Message: | desc = |\breceived 10\d\d \([a-z ]{1,40}\) |\b10\d\d None\. )"
    r"(.+?)(?:, Status: |; then sent |\Z)"
)
_PROTOBUF_DETAILS = r" \[(?:(?:links|violations|retry_delay) \{|reason: )"
_MODEL = r"(?:[\w-]{1,40}/){0,7}([a-z][a-z\d]{1,30}-[\w.@-]{0,80}\w)"
_MODEL_MENTIONS = (
    rf"""\bmodel["']?: ?["']?{_MODEL}""",
    rf"""\bmodel(?:_?version["']?:)? ["'`]?{_MODEL}""",
    rf"(?:^|request \(|[^(])\bmodels/{_MODEL}",
)


@dataclass(frozen=True, slots=True)
class Facts:
    text: str
    """The innermost error, on one line."""
    message: str
    status: int | None
    code: str | None
    close_code: int | None
    model: str | None
    delay: float | None
    violations: list[Violation]
    foreign: bool


def read_facts(reply: Reply) -> Facts:
    failed = isinstance(reply.status, int) and 400 <= reply.status < 600
    status = reply.status if failed else None
    # A gateway wraps Gemini's error in its own, so the last to open is the one that counts.
    start = max((match.start() for match in re.finditer(ENVELOPE, reply.text)), default=0)
    body = reply.text[start:]
    message = _message(body)
    outer = status or status_in_prose(reply.text.lstrip())
    code = read_code(body) or implied_code(body, outer)
    status = read_status(body, code, outer)

    if event := re.search(_INTERACTION, message):
        state, sent_code = event.groups()
        message = message[event.end() :] or message
        if sent_code:
            # LangChain's 500 means only that it did not know the code.
            status = status_named(sent_code) or (None if status == 500 else status)
            body, code = f"{sent_code} {message}", sent_code
        elif state == "cancelled":
            body, code, status = message, None, None

    text = " ".join(body.split())
    header_lines = " ".join(re.findall(r"(?i)retry-after.{0,30}", reply.text[:start]))
    return Facts(
        text=text,
        message=excerpt(message),
        status=status,
        code=code,
        close_code=read_close_code(text),
        model=_model(text) or _model(reply.text),
        delay=longest_delay(f"{header_lines} {text}", reply.headers),
        violations=read_violations(text),
        foreign=is_foreign(reply.text),
    )


def _message(body: str) -> str:
    if title := re.search(r"<title>([^<]*+)", body):
        return title[1]
    if match := re.search(_MESSAGE, body, re.S):
        return match[2]
    if match := re.search(_BARE_MESSAGE, body, re.S):
        return match[1]
    return re.split(_PROTOBUF_DETAILS, body, maxsplit=1)[0]


def _model(text: str) -> str | None:
    mentions = (re.search(pattern, text, re.I) for pattern in _MODEL_MENTIONS)
    return next((match[1] for match in mentions if match), None)
