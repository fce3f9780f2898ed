"""The quotas that an error says were exceeded, from its details and from its message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from gemini_quota._classify.text import field
from gemini_quota._values.diagnosis import Dimension

_MOST = 16  # Real errors list at most four quotas.
_COUNT = r"\d{1,15}\b"
_WINDOW = r"(?:per[ _-]?|/)(day|min(?=ute|\b)|hour|second)|\bdaily\b"
_BARE_ID = r"\b(?:Generate|Embed|Predict)\w{0,80}Per(?:Day|Minute)[\w-]{0,80}"
_SENTENCES = (
    r"exceeded for metric: (?P<metric>[\w./-]{1,200})(?:, limit: (?P<limit>\d{1,15}))?"
    r"(?:, model: [\w./-]{1,200})?(?:, description: (?P<about>[^.*'\"]{1,200}))?",
    # A close frame cuts its reason at 123 bytes.
    r"exceeded for quota metric '(?P<metric>[^']{1,200})'(?: and limit '(?P<about>[^';]{1,200}))?",
    r"exceeded for (?P<metric>aiplatform\.googleapis\.com/\w{1,200})",
    r"\(limit: (?P<limit>\d[\d,]{0,14}) (?P<about>[^()]{1,200})",
    r"(?P<metric>\b[A-Z]\w{20,200}+) limit exceeded.{0,200}?limit=(?P<limit>\d{1,15})",
)


@dataclass(frozen=True, slots=True)
class Violation:
    quota_id: str = ""
    metric: str = ""
    about: str = ""
    limit: int | None = None

    @property
    def name(self) -> str:
        return self.quota_id or self.about or self.metric

    @property
    def words(self) -> str:
        return f"{self.quota_id} {self.about} {self.metric}".lower()

    @property
    def window(self) -> str | None:
        return window_in(self.words)

    @property
    def is_storage(self) -> bool:
        return "storage" in self.words

    @property
    def dimension(self) -> Dimension | None:
        if self.is_storage or "output" in self.words:
            return None
        if "token" in self.words:
            return "input_tokens"
        if re.search(r"images[ _]?per", self.words):
            return "images"
        return "requests" if "req" in self.words else None


def window_in(text: str) -> str | None:
    """The first window that the text names: "day", "hour", "min" or "second"."""
    match = re.search(_WINDOW, text, re.I)
    return (match[1] or "day").lower() if match else None


def read_violations(body: str) -> list[Violation]:
    stated = list(islice(_in_message(body), _MOST))
    violations = []
    for detail in islice(_in_details(body), _MOST):
        # The details name the window, but omit a limit of 0, which only the message gives.
        twin = next((line for line in stated if _same_quota(line, detail)), None)
        if twin:
            stated.remove(twin)
            limit = twin.limit if detail.limit is None else detail.limit
            detail = replace(detail, about=twin.about, limit=limit)
        violations.append(detail)
    violations += stated
    if not violations:
        return [Violation(name) for name in re.findall(_BARE_ID, body)[:_MOST]]
    if _all_zero(violations):
        return [replace(violation, limit=0) for violation in violations]
    return violations


def _same_quota(line: Violation, detail: Violation) -> bool:
    limits = {line.limit, detail.limit} - {None}
    return len(limits) < 2 and (line.metric == detail.metric or not detail.metric)


def _all_zero(violations: list[Violation]) -> bool:
    """Whether the limits are all 0, which protobuf leaves out.

    One missing limit proves nothing, since people abridge what they log. But only a model with
    no quota breaks its request and token limits together, with no figure for either.
    """
    bare = all(each.limit is None and each.quota_id and each.metric for each in violations)
    return bare and len({each.dimension for each in violations}) > 1


def _in_details(body: str) -> Iterator[Violation]:
    """Read QuotaFailure's violations and ErrorInfo's metadata. Each has its own braces."""
    body = re.sub(r"""(?i)dimensions["']?:? ?\{[^{}]*+\}""", "", body)
    for block in re.findall(r"(?i)(?:^|[{}])(?=[^{}]*?quota_?(?:id|metric|limit))([^{}]*+)", body):
        quota_id = field("quota_id|quota_limit", block) or ""
        metric = field("quota_metric", block) or ""
        if quota_id or metric:
            limit = field("quota_value|quota_limit_value", block, _COUNT)
            yield Violation(quota_id, metric, limit=int(limit) if limit else None)


def _in_message(body: str) -> Iterator[Violation]:
    for sentence in _SENTENCES:
        for match in re.finditer(sentence, body):
            parts = match.groupdict("")
            limit = parts.pop("limit", "").replace(",", "")
            yield Violation(**parts, limit=int(limit) if limit else None)
