"""The rules that give an error its kind. The first one that fits decides."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, replace

from gemini_quota._classify import wordings
from gemini_quota._classify.facts import Facts
from gemini_quota._classify.text import excerpt
from gemini_quota._classify.violations import Violation, window_in
from gemini_quota._values.cases import Case
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Dimension, Kind

MAX_EVIDENCE = 240
_MALFORMED = {"INVALID_ARGUMENT", "invalid_request"}


@dataclass(frozen=True, slots=True)
class Finding:
    evidence: str
    dimension: Dimension | None = None
    limit: int | None = None
    quota_id: str | None = None


Test = Callable[[Facts], Finding | None]


def says(wording: str, dimension: Dimension | None = None, quota_id: str | None = None) -> Test:
    def test(facts: Facts) -> Finding | None:
        match = re.search(wording, facts.text.lower())
        if not match:
            return None
        limit = match.groupdict().get("limit")
        phrase = facts.text[match.start() : match.end()]
        return Finding(f'it says "{phrase}"', dimension, int(limit) if limit else None, quota_id)

    return test


def violates(decides: Callable[[Violation], bool]) -> Test:
    def test(facts: Facts) -> Finding | None:
        deciding = [violation for violation in facts.violations if decides(violation)]
        if not deciding:
            return None
        # A token limit goes first, since it may rule the model out for this request altogether.
        chosen = max(deciding, key=lambda violation: violation.dimension == "input_tokens")
        general = chosen.limit == 0 and len({violation.dimension for violation in deciding}) > 1
        figure = "" if chosen.limit is None else f", limit {chosen.limit}"
        return Finding(
            f"it names the quota {chosen.name}{figure}",
            None if general else chosen.dimension,
            chosen.limit,
            chosen.quota_id or chosen.metric or chosen.about,
        )

    return test


def without_limit(test: Test) -> Test:
    """Drop the figure of a limit by the second or hour, which would be taken for a minute's."""
    return lambda facts: (finding := test(facts)) and replace(finding, limit=None)


def unless_invalid(test: Test) -> Test:
    """Skip the test for a malformed request, whose error may quote any words of the prompt."""
    return lambda facts: None if facts.code in _MALFORMED else test(facts)


def unless_quoting(test: Test) -> Test:
    """Skip the test only where the error says that it quotes the request."""
    return lambda facts: None if says(wordings.QUOTES_REQUEST)(facts) else test(facts)


def fetch_may_pass(facts: Facts) -> Finding | None:
    """Reads the server's message alone, since a client may say that it failed to fetch Gemini."""
    if facts.violations:
        return None
    return says(wordings.FETCH_PASSES, quota_id=Case.NOT_READY)(replace(facts, text=facts.message))


def names_window(window: str) -> Test:
    def test(facts: Facts) -> Finding | None:
        if facts.violations or window_in(facts.message) != window:
            return None
        dimension = Violation(about=facts.message).dimension
        return Finding("its message says which window ran out", dimension)

    return test


def has_code(*codes: str) -> Test:
    def test(facts: Facts) -> Finding | None:
        return Finding(f"its code is {facts.code}") if facts.code in codes else None

    return test


def closed_with(*codes: int, saying: str = "") -> Test:
    def test(facts: Facts) -> Finding | None:
        if facts.close_code not in codes or not re.search(saying, facts.text.lower()):
            return None
        return Finding(f"its connection was closed with code {facts.close_code}")

    return test


def has_status(facts: Facts) -> Finding | None:
    return Finding(f"its status is {facts.status}") if facts.status else None


# The statuses under which a rule applies. None is a message pasted without its status.
ANY = {None, *range(400, 600)}
REFUSED = {None, 429}
# Older quotas answer 403, and gateways relay a 429 as their own failure.
QUOTA = {None, 403, 429, *range(500, 600)}
INVALID = {None, 400, 413, 500}

RULES: tuple[tuple[Kind, Container[int | None], Test], ...] = (
    # A URL's own limit or outage says nothing about the model, whichever status it is given.
    (Kind.BAD_REQUEST, ANY, says(wordings.FETCH_LASTS)),
    (Kind.OVERLOADED, ANY, unless_quoting(fetch_may_pass)),
    (Kind.NETWORK, ANY, unless_invalid(says(wordings.TOKEN_SERVICE_DOWN))),
    (Kind.SPEND_RATE, QUOTA, says(wordings.SPEND_RATE)),
    (Kind.BILLING, ANY, unless_invalid(says(wordings.BILLING))),
    (Kind.BILLING, {402}, has_status),
    (Kind.STORAGE_QUOTA, QUOTA, violates(lambda v: v.is_storage)),
    (Kind.STORAGE_QUOTA, REFUSED, says(wordings.STORAGE)),
    # A limit of 0 and a daily quota both come with delays of seconds, which mean nothing.
    (Kind.ZERO_QUOTA, QUOTA, violates(lambda v: v.limit == 0)),
    (Kind.ZERO_QUOTA, ANY, says(wordings.PAID_ONLY)),
    (Kind.ZERO_QUOTA, {429}, says(r"\blimit: (?P<limit>0)\b")),
    (Kind.DAILY_QUOTA, QUOTA, violates(lambda v: v.window == "day")),
    (Kind.CAPACITY, QUOTA, says(wordings.CAPACITY)),
    (Kind.CAPACITY, REFUSED, says(wordings.HIGH_LOAD)),
    (Kind.RATE_LIMIT, QUOTA, says(wordings.IDENTICAL_PAYLOAD, "requests", IDENTICAL_PAYLOAD)),
    (Kind.RATE_LIMIT, QUOTA, violates(lambda v: v.window == "min")),
    (Kind.RATE_LIMIT, QUOTA, without_limit(violates(lambda v: v.window is not None))),
    # Vertex's fixed quotas are by the minute, though not all of their names say so.
    (Kind.RATE_LIMIT, QUOTA, violates(lambda v: v.metric.startswith("aiplatform."))),
    # A window in the message outranks the code, which is too_many_requests for nearly everything.
    (Kind.DAILY_QUOTA, {429}, names_window("day")),
    (Kind.RATE_LIMIT, {429}, names_window("min")),
    (Kind.RATE_LIMIT, {429}, names_window("second")),
    (Kind.DAILY_QUOTA, {429}, has_code("quota_exceeded")),
    (Kind.DAILY_QUOTA, REFUSED, says(wordings.DAILY_QUOTA)),
    (Kind.RATE_LIMIT, REFUSED, says(wordings.RATE_LIMIT)),
    (Kind.UNKNOWN_429, QUOTA, violates(lambda v: True)),
    (Kind.UNKNOWN_429, {429}, has_status),
    (Kind.CONTEXT_OVERFLOW, INVALID, says(wordings.CONTEXT_LIMIT, "input_tokens")),
    (Kind.CONTEXT_OVERFLOW, INVALID, says(wordings.CONTEXT_OVERFLOW, "input_tokens")),
    (Kind.CONTEXT_OVERFLOW, INVALID, says(wordings.REQUEST_LIMIT)),
    (Kind.OVERLOADED, ANY, unless_quoting(says(wordings.NOT_READY))),
    # A file or cache that has expired is a 403 or a 404, though the key and the model are fine.
    (Kind.BAD_REQUEST, {None, 403, 404}, says(wordings.MISSING_RESOURCE)),
    (Kind.MODEL_UNAVAILABLE, {None, 404, 410}, says(wordings.MODEL_UNAVAILABLE)),
    (Kind.AUTH, ANY, says(wordings.AUTH)),
    (Kind.AUTH, {401, 403}, has_status),
    (Kind.NETWORK, {None, 503}, says(wordings.NETWORK)),
    (Kind.NETWORK, {408, 421, 425}, has_status),
    (Kind.OVERLOADED, set(range(499, 600)) - {501}, has_status),
    # This comes after the rules for keys, since an API that is switched off also says to retry.
    (Kind.OVERLOADED, {400, 409, 412}, unless_invalid(says(wordings.TRY_LATER))),
    (Kind.OVERLOADED, {409}, has_code("ABORTED", "aborted")),
    (Kind.OVERLOADED, {None, 400}, unless_invalid(says(wordings.OVERLOADED))),
    (Kind.BAD_REQUEST, range(400, 502), has_status),
    (Kind.UNKNOWN_429, {None}, says(wordings.UNKNOWN_429)),
    (Kind.BAD_REQUEST, {None}, says(wordings.BAD_REQUEST)),
    (Kind.NETWORK, {None}, says(wordings.TRANSPORT)),
    # The Live API sends 1011 for a quota too, so a close code counts only where words do not.
    (Kind.UNKNOWN_429, {None}, closed_with(1008, 1011, 1013, saying="quota|exhausted")),
    (Kind.NETWORK, {None}, closed_with(1001, 1005, 1006)),
    (Kind.OVERLOADED, {None}, closed_with(1011, 1012, 1013, 1014)),
    (Kind.OVERLOADED, {None}, closed_with(1008, saying="operation was aborted")),
    (Kind.BAD_REQUEST, {None}, closed_with(1002, 1003, 1007, 1008, 1009)),
)


def diagnose(facts: Facts) -> Diagnosis:
    kind, finding = _decide(facts)
    # A delay of an hour or more can only be for a daily quota, whatever the quota is called.
    if kind in (Kind.RATE_LIMIT, Kind.UNKNOWN_429) and (facts.delay or 0) >= 3_600:
        quota = violates(lambda v: v.window is None)(facts) or Finding("")
        kind, finding = Kind.DAILY_QUOTA, replace(quota, evidence="its delay is an hour or more")
    return Diagnosis(
        kind=kind,
        dimension=finding.dimension,
        retry_after=facts.delay,
        model=facts.model,
        limit=finding.limit,
        quota_id=finding.quota_id,
        code=facts.code,
        status=facts.status,
        message=facts.message,
        evidence=excerpt(finding.evidence, MAX_EVIDENCE),
    )


def _decide(facts: Facts) -> tuple[Kind, Finding]:
    if facts.foreign:
        return Kind.OTHER, Finding("it names another service")
    for kind, statuses, test in RULES:
        if facts.status in statuses and (finding := test(facts)):
            return kind, finding
    return Kind.OTHER, Finding("")
