"""The reply to one attempt, as it arrives: what it has said, and what may be passed on.

A chunk is held back in two cases. One with a finish reason waits for the end of the stream, because
Gemini may go on after `STOP`, as it does with code execution. And once a stream has sent a
checkpoint, later chunks wait for the next one. If the connection drops, Gemini writes everything
after the last checkpoint anew, and the reader must not get both versions.
"""

import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Sequence
from functools import cached_property

from gemini_quota._call.plan import Plan
from gemini_quota._call.spec import Reading
from gemini_quota._call.stream import Stream
from gemini_quota._classify import classify
from gemini_quota._sdk.request import Json, Reply
from gemini_quota._sdk.seam import refusal
from gemini_quota._sdk.tier import header
from gemini_quota._shrink.tokens import estimate
from gemini_quota._values.price import Usage
from gemini_quota._wire.form import Chunk, Form

_FRAMING = re.compile(r"^(?:data: ?(?:\[DONE\])?|(?:event|id|retry)?:.*)", re.MULTILINE)
"""What server-sent events put around their data."""


class Response:
    def __init__(
        self, form: Form, plan: Plan, earlier: Sequence["Response"], *, portable: bool
    ) -> None:
        """`earlier` are the answer's other parts. `portable` turns signatures into placeholders."""
        self.form, self.plan, self.earlier, self._portable = form, plan, earlier, portable
        self.stream: Stream | None = None
        self.error: BaseException | None = None
        self.replies: list[Reply] = []
        self.token: str | None = None
        """From this, another request would go on."""
        self.has_ended = False
        self._chunks: list[Chunk] = []
        self._content: set[int] = set()
        self._reasons: dict[int, str | None] = {}
        self._has_thoughts = self._has_stopped = False
        self._stated: Json = {}
        self._queries: set[str] = set()
        self._stray = ""
        """What has arrived that is not a chunk."""
        self._passed_on = self._safe = 0

    @property
    def has_begun(self) -> bool:
        has_output = self._content or self._has_thoughts or self.token
        return bool(self.has_ended or (self.form.request.streams and has_output))

    @property
    def has_delivered(self) -> bool:
        passed_on = self._chunks[: self._passed_on] if self.form.request.streams else ()
        return any(chunk.content or chunk.has_thoughts for chunk in passed_on)

    @property
    def partial(self) -> str | bytes:
        """The text of all parts so far, or else their audio."""
        chunks = [chunk for part in (*self.earlier, self) for chunk in part._chunks]
        text = "".join(chunk.text for chunk in chunks)
        return (
            text or b"".join(urlsafe_b64decode(each.audio) for each in chunks if each.audio) or ""
        )

    @property
    def reading(self) -> Reading:
        return self._last_reading if self.has_ended else self._reading()

    def _reading(self) -> Reading:
        usage = self.form.usage(self._stated) | Usage(queries=len(self._queries))
        chunks = self._chunks[::-1]
        # A broken stream that has not stated its output is billed by an estimate.
        finished = bool(self._reason or self.has_ended or (self.token and usage.output_tokens))
        if not finished:
            usage |= Usage(output_tokens=estimate("".join(chunk.text for chunk in chunks)))
        # SDK 2's endpoint shows the tier only in a header.
        in_headers = (header(each.headers, "x-gemini-service-tier") for each in self.replies[:1])
        tier = next(filter(None, (*(chunk.tier for chunk in chunks), *in_headers)), "").lower()
        follows_content = self.has_ended and any(part._content for part in self.earlier)
        return Reading(
            has_content=bool(self._content or self.token or follows_content),
            has_thoughts=self._has_thoughts,
            finished=finished,
            reason=None if self.token else self._reason,
            resumes=bool(self.token),
            usage=usage,
            version=next((chunk.version for chunk in chunks if chunk.version), None),
            tier=None if tier in ("", "unspecified") else tier,
        )

    _last_reading = cached_property(_reading)

    def take(self, reply: Reply | None) -> None:
        """Read the next reply. `None` is the end. Raises the error that a 200 turns out to be."""
        if reply is None:
            self._end()
        elif found := self._decoded(reply):
            self._read(*found)

    def discard(self) -> None:
        stream, self.stream = self.stream, None
        if stream and stream.ahead:
            stream.ahead.cancel()

    def ready(self) -> list[Reply]:
        """The replies that are now safe to pass on."""
        first, self._passed_on = self._passed_on, self._safe  # A thread may be reading ahead.
        return self.replies[first : self._passed_on]

    def rest(self) -> list[Reply]:
        """What is left to pass on of a part that has ended, up to the checkpoint if it broke."""
        if self.token and self._reason != "CONTINUATION":
            del self.replies[self._safe :], self._chunks[self._safe :]
        self._safe = len(self.replies)
        return self.ready()

    def unfinished(self) -> list[Reply]:
        """What is left to pass on before an error. A finish reason would make a framework raise."""
        left = ((self.form.unfinished(json.loads(each.body)), each.headers) for each in self.rest())
        return [Reply(json.dumps(data), headers) for data, headers in left if data]

    @property
    def _reason(self) -> str | None:
        """Once every candidate has ended: why one was cut short, or else why the first ended."""
        if not (self._reasons and all(self._reasons.values())):
            return None
        cut = (why for at, why in self._reasons.items() if why != "STOP" and at in self._content)
        return next(cut, self._reasons[min(self._reasons)])

    def _decoded(self, reply: Reply) -> tuple[Reply, Json] | None:
        if not reply.body.startswith("{"):
            reply = Reply(_FRAMING.sub("", reply.body).strip(), reply.headers)
        if reply.body and not self._stray:
            try:
                data = self.form.decode(reply.body)
            except ValueError:
                data = None
            if isinstance(data, dict):
                return reply, data
        # Whatever follows belongs to it, since the SDK may have split one error into lines.
        self._stray += reply.body
        return None

    def _read(self, reply: Reply, data: Json) -> None:
        if data.get("error") or isinstance(data.get("message"), str):
            raise self._refusal({"error": data["error"]} if data.get("error") else data)
        chunk = self.form.read(data)
        if chunk.usage:  # The counts are running totals, and a chunk may leave some out.
            self._stated |= {name: count for name, count in chunk.usage.items() if count}
        if chunk.refusal:
            raise self._refusal(chunk.refusal)
        if self._portable:
            self.form.portable(data)
            reply = Reply(json.dumps(data), reply.headers)
        self.replies.append(reply)
        self._chunks.append(chunk)
        self._content.update(chunk.content)
        self._queries.update(chunk.queries)
        self._has_thoughts |= chunk.has_thoughts
        self._reasons |= chunk.reasons
        # After a final reason the SDK never goes on from a checkpoint.
        reason = self._reason
        self._has_stopped |= reason not in (None, "CONTINUATION")
        if self._has_stopped or not self.form.request.continues:
            self.token = None
        elif chunk.token and chunk.token != self.form.settings.get("continuation_token"):
            self.token = chunk.token
        if not reason and self.form.request.streams and self.token in (None, chunk.token):
            self._safe = len(self.replies)

    def _end(self) -> None:
        # JSON that breaks off is a cut connection, whatever the model had written in it.
        if self._stray and not (self._stray.startswith("{") and '"error"' not in self._stray):
            raise self._refusal(self._stray)
        has_stream = self.form.request.streams and (self.replies or self.earlier)
        if self._stray or (has_stream and not self._reason):
            raise ConnectionError("The reply ended without a finish reason.")
        self.has_ended = True

    def _refusal(self, body: Json | str) -> Exception:
        return refusal(self.form.request, classify(body).status, body)
