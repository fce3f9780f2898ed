"""Requests that a model cannot take, as known beforehand or learned from its errors."""

import functools
import math
import re
from collections.abc import Hashable

from gemini_quota._call.candidate import Candidate
from gemini_quota._call.spec import CallSpec
from gemini_quota._classify.rejections import (
    batch_limit,
    may_suit_another,
    unsupported_feature,
)
from gemini_quota._ledger.remedy import HOUR, MINUTE, remedy_for
from gemini_quota._report import advice
from gemini_quota._shrink.media import type_of
from gemini_quota._shrink.settings import lacks_cache
from gemini_quota._values.diagnosis import Diagnosis, Kind

# The API does not list a model's kinds of output, but its name says.
_OUTPUTS = {"image": re.compile(r"image|banana"), "audio": re.compile(r"tts|audio")}


class Divide(Exception):  # noqa: N818 (a signal to `embed`, which users never see)
    """A batch of texts is too large for one request."""

    def __init__(self, first: int, rest: int | None = None) -> None:
        self.first, self.rest = first, rest
        """How many texts go into the first part, and at most into each of the others."""


def outputs_needed(spec: CallSpec) -> frozenset[str]:
    """The kinds of output, other than text, that the request asks for."""
    return spec.modalities or _outputs_of(spec.routes[0].name)


def known_skip_reason(candidate: Candidate) -> advice.SkipReason | None:
    """Why to skip a fallback. The first model is always asked, so that the user sees its error."""
    spec, now = candidate.spec, candidate.spec.policy.clock.now()
    if candidate.index in spec.skipped or not candidate.index:
        return spec.skipped.get(candidate.index)
    if candidate.route.turns is not None and lacks_cache(candidate.route, spec.routes[0]):
        return advice.LACKS_CACHE
    if not outputs_needed(spec) <= _outputs_of(candidate.route.name):
        return advice.LACKS_OUTPUT
    rejected = candidate.notes.rejected_requests
    rejected_at = rejected and rejected.get(_kind_of_request(candidate))
    return advice.REJECTS_REQUEST if rejected_at and now - rejected_at < HOUR else None


def skip_reason_for(candidate: Candidate, cause: Diagnosis) -> advice.SkipReason | None:
    """Why to skip a fallback after a 400 that the change of model may have caused, or `None`."""
    if not candidate.index:
        return None
    if unsupported_feature(cause):
        candidate.notes.rejected_requests[_kind_of_request(candidate)] = (
            candidate.spec.policy.clock.now()
        )
        return advice.REJECTS_REQUEST
    # A 400 in unknown words may be this model's alone. If every model gives one, it is raised.
    worth_another = may_suit_another(cause) and candidate.index < len(candidate.spec.routes) - 1
    if worth_another or cause.kind is Kind.CONTEXT_OVERFLOW:
        return advice.skip_reason_from(cause)
    return None


def check_batch(candidate: Candidate) -> None:
    """Raises `Divide` for more texts than this model is known to take at once."""
    texts, notes, now = (
        candidate.spec.requests,
        candidate.notes,
        candidate.spec.policy.clock.monotonic(),
    )
    refused, refused_at = notes.refused_batch
    # An outage can look like a limit on size, so a refused size is remembered for only an hour.
    most_tokens = min(notes.most_tokens, refused / 2 if now - refused_at < HOUR else math.inf)
    fitting = min(notes.most_texts, texts * most_tokens / max(1, _tokens(candidate)))
    if texts > max(1, fitting):
        raise Divide(size := max(1, int(fitting)), size)


def learn_batch(candidate: Candidate, cause: Diagnosis) -> None:
    """Raises `Divide` if fewer texts could pass. One text that is too long never will."""
    if not (limit := batch_limit(cause)):
        return
    if (texts := candidate.spec.requests) == 1:
        candidate.notes.most_tokens = math.inf  # The limit that was learned may apply to each text.
        return
    if limit.unit == "texts":
        candidate.notes.most_texts = min(limit.most or texts // 2, texts - 1)
    else:
        # Our estimate may be under the server's count, so stay a tenth below the stated limit.
        # Without a figure that explains the refusal, aim a little above half, for two parts.
        stated = limit.most if limit.unit == "tokens" else None
        size = _tokens(candidate)
        candidate.notes.most_tokens = 0.9 * stated if stated and stated < size else 0.6 * size
    check_batch(candidate)


def divide_if_never_fits(candidate: Candidate, lasted: float, now: float) -> None:
    """Raise `Divide` for a batch of texts that has been refused with a 429 for `lasted` seconds.

    A minute limit renews within a minute, so a batch that is still refused then is too large for
    it, whether or not the error states a figure.
    """
    spec, remedy = candidate.spec, remedy_for(candidate.cause)
    if spec.generates or not (remedy.teaches_pace or remedy.may_depend_on_load):
        return
    if quiet := candidate.model.traffic.refused_for(now) >= MINUTE:
        # Where even one text is refused, size was not the cause.
        candidate.notes.refused_batch = _tokens(candidate) if spec.requests > 1 else math.inf, now
    if spec.requests > 1 and (quiet or lasted >= MINUTE):
        raise Divide(spec.requests // 2)


def _tokens(candidate: Candidate) -> int:
    return candidate.size.text + sum(candidate.size.media.values())


@functools.lru_cache(maxsize=256)
def _outputs_of(model: str) -> frozenset[str]:
    return frozenset(kind for kind, pattern in _OUTPUTS.items() if pattern.search(model))


def _kind_of_request(candidate: Candidate) -> Hashable:
    """A key for similar requests. It is narrow, since a false match would fail a good call."""
    spec = candidate.spec
    features = spec.structured, spec.modalities, spec.outline
    roles = [turn.role for turn in spec.turns]
    media = frozenset(map(type_of, candidate.size.media))
    return candidate.route.variant, features, frozenset(roles), *roles[-1:], media
