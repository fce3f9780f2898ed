"""The reply to one attempt, as it arrives: what it has said, and what may be passed on.

A chunk is held back in two cases. One with a finish reason waits for the end of the stream, because
Gemini may go on after `STOP`, as it does with code execution. And once a stream has sent a
checkpoint, later chunks wait for the next one. If the connection drops, Gemini writes everything
after the last checkpoint anew, and the reader must not get both versions.
"""

import json
import re

from gemini_quota._call.plan import Plan
from gemini_quota._call.spec import Reading
from gemini_quota._call.stream import Stream
from gemini_quota._classify import classify
from gemini_quota._sdk.request import Json, Reply
from gemini_quota._sdk.seam import refusal
from gemini_quota._sdk.tier import header
from gemini_quota._wire.form import Form

_FRAMING = re.compile(r"^(?:data: ?(?:\[DONE\])?|(?:event|id|retry)?:.*)", re.MULTILINE)
"""What server-sent events put around their data."""


class Response:
    def __init__(self, form: Form, plan: Plan, *, follows_content: bool, portable: bool) -> None:
        """With `portable`, the reply's thought signatures become placeholders."""
        self.form, self.plan, self._portable = form, plan, portable
        self.stream: Stream | None = None
        self.error: BaseException | None = None
        self.replies: list[Reply] = []
        self.audio: list[str] = []
        self.earlier: list[Response] = []
        """The earlier parts of its answer."""
        self.token: str | None = None
        """From this, another request would go on."""
        self.has_ended = self.has_delivered = False
        self._follows_content = follows_content
        self._texts: list[str] = []
        self.content: set[int] = set()
        self._has_thoughts = self._has_stopped = False
        self._reasons: dict[int, str | None] = {}
        self._usage: Json = {}
        self._version: str | None = None
        self._tier: str | None = None
        self._stray = ""
        self._passed_on = self._safe = self._first_content = 0

    @property
    def has_begun(self) -> bool:
        return bool(self.has_ended or (self.form.request.streams and self._has_output))

    @property
    def text(self) -> str:
        return "".join(self._texts)

    @property
    def reading(self) -> Reading:
        usage, is_broken = self.form.usage(self._usage), not self.has_ended
        # SDK 2's endpoint shows the tier only in a header.
        tier = self._tier or (
            self.replies and header(self.replies[0].headers, "x-gemini-service-tier")
        )
        return Reading(
            has_content=bool(
                self.content or self.token or (self._follows_content and not is_broken)
            ),
            has_thoughts=self._has_thoughts,
            # A broken stream that has not stated its output is billed by an estimate.
            finished=bool(self._reason or (usage.output_tokens if self.token else not is_broken)),
            reason=None if self.token else self._reason,
            resumes=bool(self.token),
            usage=usage,
            version=self._version,
            tier=tier.lower() if tier and tier.lower() != "unspecified" else None,
        )

    def take(self, reply: Reply | None) -> None:
        """Read the next reply. `None` is the end. Raises the error that a 200 turns out to be."""
        if reply is None:
            self._end()
        elif found := self._decoded(reply):
            self._read(*found)

    def ready(self) -> list[Reply]:
        """The replies that are now safe to pass on."""
        replies, self._passed_on = self.replies[self._passed_on : self._safe], self._safe
        self.has_delivered |= 0 < self._first_content <= self._safe
        return replies

    def rest(self) -> list[Reply]:
        """What is left to pass on of a part that has ended, up to the checkpoint if it broke."""
        if self.token and self._reason != "CONTINUATION":
            del self.replies[self._safe :], self._texts[self._safe :]
        self._safe = len(self.replies)
        return self.ready()

    def unfinished(self) -> list[Reply]:
        """What is left to pass on before an error. A finish reason would make a framework raise."""
        left = ((self.form.unfinished(json.loads(each.body)), each.headers) for each in self.rest())
        return [Reply(json.dumps(data), headers) for data, headers in left if data]

    @property
    def _has_output(self) -> bool:
        return bool(self.content or self._has_thoughts or self.token)

    @property
    def _reason(self) -> str | None:
        """Once every candidate has ended: why one was cut short, or else why the first ended."""
        if not (self._reasons and all(self._reasons.values())):
            return None
        cut = (why for at, why in self._reasons.items() if why != "STOP" and at in self.content)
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
            self._usage |= {name: count for name, count in chunk.usage.items() if count}
        if chunk.refusal:
            raise self._refusal(chunk.refusal)
        if self._portable:
            self.form.portable(data)
            reply = Reply(json.dumps(data), reply.headers)
        self.replies.append(reply)
        self._texts.append(chunk.text)
        self.audio += [chunk.audio] if chunk.audio else ()
        self.content.update(chunk.content)
        self._has_thoughts |= chunk.has_thoughts
        self._reasons |= chunk.reasons
        self._version, self._tier = chunk.version or self._version, chunk.tier or self._tier
        if not self._first_content and (chunk.content or chunk.has_thoughts):
            self._first_content = len(self.replies)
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
        is_cut = self._stray.startswith("{") and '"error"' not in self._stray
        if self._stray and not is_cut and self.form.request.api != "embeddings":
            raise self._refusal(self._stray)
        if self._stray and classify(self._stray).status:
            raise self._refusal(self._stray)
        has_stream = self.form.request.streams and (self.replies or self._follows_content)
        if (has_stream and not self._reason) or (is_cut and self.form.request.api != "embeddings"):
            raise ConnectionError("The reply ended without a finish reason.")
        self.has_ended = True

    def _refusal(self, body: Json | str) -> Exception:
        return refusal(self.form.request, classify(body).status, body)
