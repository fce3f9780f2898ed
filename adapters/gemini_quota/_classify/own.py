"""Reads a pasted `QuotaError`. It has a line for each model, in the form "name: cause. Advice"."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gemini_quota._classify.delay import SPELLED, seconds_in
from gemini_quota._classify.violations import Violation
from gemini_quota._report import advice
from gemini_quota._values.cases import Case, case_of
from gemini_quota._values.diagnosis import Diagnosis, Kind

_NAME = r"(?P<indent>  )?(?<![\w./@-])(?P<model>[\w./@-]++)(?: of pool .+)?\Z"
_FIGURE = r"(?: \((?P<limit>\d[\d,]{0,18})(?P<unit>[a-z ]{0,40})\))?"
_BACK = rf"[^.;]{{0,40}}? in (?P<wait>{SPELLED})(?P<guess>at the earliest)?"
_FAILED = "(?:the call failed, because )?"  # The log puts this before the cause.
# This headline is the whole message if time ran out before any model was asked.
_DEADLINE = "No Gemini model can take this request within its deadline"
_EVIDENCE = "gemini-quota's own message says so"

_SKIP_REASONS = {
    advice.TOO_LARGE: Diagnosis(Kind.RATE_LIMIT, "input_tokens"),
    advice.OVER_BUDGET: Case.BUDGET_DAY.diagnosis,
    advice.OVER_TENANT_BUDGET: Case.TENANT_DAY.diagnosis,
    advice.LACKS_CACHE: Diagnosis(Kind.BAD_REQUEST),
    advice.LACKS_OUTPUT: Diagnosis(Kind.BAD_REQUEST),
    advice.REJECTS_REQUEST: Diagnosis(Kind.BAD_REQUEST),
    advice.BEGUN_ELSEWHERE: Diagnosis(Kind.BAD_REQUEST),
}


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the message says of one model, and where in the text it says so."""

    start: int
    diagnosis: Diagnosis
    wait: float


def read_verdicts(text: str) -> list[Verdict]:
    """Find the verdicts in a text in which each run of whitespace is one space."""
    verdicts = list(_verdicts(text)) if _any_cause().search(text) else []
    if not verdicts and (start := text.find(_DEADLINE)) >= 0:
        return [Verdict(start, replace(Case.DEADLINE.diagnosis, evidence=_EVIDENCE), math.inf)]
    return sorted(verdicts, key=lambda verdict: verdict.start)


def skip_reason_in(diagnosis: Diagnosis) -> advice.SkipReason | None:
    """Return why a model could not take the request, if that is what the diagnosis says."""
    return next((each for each in _SKIP_REASONS if diagnosis.message.startswith(each.cause)), None)


def is_listed(line: str) -> bool:
    """Whether a line is one of a `QuotaError`'s, and not a record with a logger's prefix."""
    said = _any_cause().search(line)
    name = said and _name_before(line, said.start())
    return bool(name and (name["indent"] or line.startswith(name["model"])))


def conclude(verdicts: Sequence[Verdict], raised_from: Diagnosis | None) -> Diagnosis:
    """Diagnose the model that is back first, from the server's fuller error where there is one."""
    # A fallback that could not take the request is not the reason why the call failed.
    reasons = [each for each in verdicts if not _was_skipped(each.diagnosis)] or verdicts
    soonest = min(each.wait for each in reasons)
    first_back = [each.diagnosis for each in reversed(reasons) if each.wait == soonest]
    for diagnosis in first_back:
        if raised_from and _stands_for(diagnosis, raised_from):
            return replace(raised_from, model=raised_from.model or diagnosis.model)
    return first_back[0]


def _was_skipped(diagnosis: Diagnosis) -> bool:
    return diagnosis.kind is Kind.CONTEXT_OVERFLOW or skip_reason_in(diagnosis) is not None


def _stands_for(ours: Diagnosis, servers: Diagnosis) -> bool:
    """Whether both name one problem. A declared limit and Google's quota share only a kind."""
    same_case = ours.quota_id in (None, case_of(servers))
    return ours.kind is servers.kind and same_case and not skip_reason_in(ours)


def _verdicts(text: str) -> Iterator[Verdict]:
    names_gemini = "Gemini" in text
    for pattern, meaning in _causes():
        for said in re.finditer(f": {_FAILED}{pattern}(?:{_BACK})?", text):
            name = _name_before(text, said.start())
            # Clauses such as "access was refused" could be anybody's, after any other word.
            if name and (re.search("[/-]", name["model"]) or names_gemini):
                wait = seconds_in(said["wait"]) if said["wait"] else math.inf
                yield Verdict(said.start(), _diagnosis(meaning, name["model"], said, wait), wait)


def _diagnosis(meaning: Diagnosis, model: str, said: re.Match[str], wait: float) -> Diagnosis:
    stated = said.groupdict("")
    limit = stated.get("limit", "").replace(",", "")
    unit = stated.get("unit", "").replace("image", "images per")
    # Any other wait is the guard's own estimate, not the server's delay.
    googles_day = meaning.kind is Kind.DAILY_QUOTA and not meaning.quota_id
    named_reset = googles_day and said["wait"] and not said["guess"]
    return replace(
        meaning,
        dimension=meaning.dimension or Violation(about=unit).dimension,
        retry_after=wait if named_reset else None,
        model=model,
        limit=int(limit) if limit else None,
        message=said[0].removeprefix(": ").strip(),
        evidence=_EVIDENCE,
    )


def _name_before(text: str, end: int) -> re.Match[str] | None:
    return re.search(_NAME, text[max(0, end - 200) : end].rpartition(": ")[2])


@functools.cache
def _causes() -> list[tuple[str, Diagnosis]]:
    """A pattern for each clause that `cause` can write, and what it stands for."""
    kinds = [Diagnosis(kind) for kind in Kind if kind is not Kind.OTHER]
    causes = [(re.escape(reason.cause), meaning) for reason, meaning in _SKIP_REASONS.items()]
    for meaning in (*kinds, *advice.CASES):
        around_figure = re.split(r" \(1\b[^)]*\)", advice.cause(replace(meaning, limit=1)))
        causes.append((_FIGURE.join(map(re.escape, around_figure)), meaning))
    return causes


@functools.cache
def _any_cause() -> re.Pattern[str]:
    # It matches only the first words, since the rest may have been wrapped on to the next line.
    openings = (pattern.partition(_FIGURE)[0].split(r"\ ")[:3] for pattern, _ in _causes())
    return re.compile(f": {_FAILED}(?:{'|'.join(map(' '.join, openings))})")
