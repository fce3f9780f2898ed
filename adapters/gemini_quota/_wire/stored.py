"""The answers that `job(resume=…)` keeps. One that is found takes no permit, since no call is made.

A stored reply passes through the SDK and the framework like a new one, so streams, tool calls and
structured output need no code of their own.
"""

from collections.abc import Iterator
from typing import Self

import msgspec

from gemini_quota._call.blocks import scopes_of, tenant_digest_of
from gemini_quota._call.plan import Plan
from gemini_quota._call.rejections import Divide
from gemini_quota._call.reporter import free_report
from gemini_quota._job.file import Answer, JobFile
from gemini_quota._job.tally import Tally
from gemini_quota._report.log import warn_once
from gemini_quota._runtime.interrupt import check_interrupt
from gemini_quota._sdk.request import Json, Reply
from gemini_quota._wire.embeddings import VECTORS
from gemini_quota._wire.part import Part
from gemini_quota._wire.response import Response


class Stored:
    """A job's file, as one part of an answer reads and writes it."""

    def __init__(self, part: Part, file: JobFile) -> None:
        self._part, self._file, self._invocation = part, file, part.invocation
        request = part.form(part.author).request
        self._digests, self._tenant = request.digests, tenant_digest_of(part.invocation.blocks)
        self._vectors = VECTORS.get(request.list_name or "")

    @classmethod
    def of(cls, part: Part) -> Self | None:
        blocks = part.invocation.blocks
        tallies = (block.job for block in reversed(blocks) if isinstance(block.job, Tally))
        if not (file := next((tally.file for tally in tallies if tally.file), None)):
            return None
        if part.form(0).request.api == "interactions":
            warn_once(file, "A job does not keep or replay the answers of the Interactions API.")
            return None
        check_interrupt(scopes_of(blocks))
        file.check()
        return cls(part, file)

    def found(self) -> Iterator[tuple[Response, Answer]]:
        """Each stored answer to the request. Raises `Divide` if only some of its texts have one."""
        while isinstance(found := self._file.claim(self._digests, self._tenant, self._index), list):
            response, bodies = (
                self._part.response(Plan(self._index(found[0].fallback) or 0, 0)),
                found[0].replies,
            )
            if self._vectors:
                bodies = [f'{{"{self._vectors}": [{",".join(each.replies[0] for each in found)}]}}']
            try:
                for reply in (*(Reply(body, {}) for body in bodies), None):
                    response.take(reply)
            except Exception:
                if not response.token:  # Otherwise the stream broke, and the next part goes on.
                    continue
            yield response, found[0]
        if found < len(self._digests):
            raise Divide(found)

    def report(self, response: Response, stored: Answer) -> Json:
        invocation, part, spec = self._invocation, self._part, self._part.spec
        routes = spec.home, part.form(part.author).route, response.form.route
        report = free_report(invocation.policy, invocation.blocks, *routes, spec.calls)
        return report | {"tier": stored.tier, "shrunk": stored.shrunk}

    def keep(self, response: Response, report: Json) -> None:
        index, ticket = response.plan.index, response.plan.ticket
        cost = report["cost"] and report["cost"] / len(self._digests)
        about = (
            cost,
            report["tier"],
            self._name(index),
            report["shrunk"],
            ticket.origin if ticket else None,
        )
        rows = [[reply.body for reply in response.replies]]
        if self._vectors:
            fields = msgspec.json.decode(rows[0][0], type=dict[str, msgspec.Raw])
            vectors = msgspec.json.decode(fields[self._vectors], type=list[msgspec.Raw])
            rows = [[msgspec.json.format(vector, indent=-1).decode()] for vector in vectors]
        self._file.keep(self._digests, self._tenant, [Answer(row, *about) for row in rows])

    def is_worth_keeping(self, response: Response) -> bool:
        if response.reading.fault or response.form.request.api == "interactions":
            return False
        return bool(response.token or self._invocation.accepts(response))

    def _index(self, fallback: str | None) -> int | None:
        """The position in the chain of the model that gave a stored answer, if it is in it."""
        routes, author = self._part.spec.routes, self._part.author
        if not fallback:
            return author
        alike = (at for at, route in enumerate(routes) if fallback.startswith(f"{route.name} "))
        return next((at for at in alike if at > author and self._name(at) == fallback), None)

    def _name(self, index: int) -> str | None:
        """Name a fallback with the settings in which it may differ from the first model."""
        if index == self._part.author:
            return None
        route = self._part.form(index).route
        return f"{route.name} {tuple(route.thinking)} {route.max_output} {sorted(route.tools)}"
