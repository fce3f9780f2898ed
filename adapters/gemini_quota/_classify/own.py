"""Read the text of a `QuotaError`, which gives a line to each model: "name: cause. Advice."."""

import functools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gemini_quota._classify.delay import SPELLED, seconds_in
from gemini_quota._classify.violations import Violation
from gemini_quota._report.advice import CASES, TOO_LARGE, cause
from gemini_quota._values.diagnosis import IDENTICAL_PAYLOAD, Diagnosis, Kind

_LONGEST_NAME = 200
_NAME = r"(?P<indent>  )?(?<![\w./@-])(?P<model>[\w./@-]++)(?: of pool .+)?\Z"
_FIGURE = r"(?: \((?P<limit>\d[\d,]{0,18})(?P<unit>[a-z ]{0,40})\))?"
_BACK = rf"[^.;]{{0,40}}? in (?P<wait>{SPELLED})(?P<guess>at the earliest)?"


@dataclass(frozen=True, slots=True)
class Verdict:
    """What we said of one model."""

    start: int
    diagnosis: Diagnosis
    wait: float


def read_verdicts(text: str) -> list[Verdict]:
    """The verdicts in a text whose spaces are single."""
    if not _any_cause().search(text):
        return []
    return sorted(_verdicts(text), key=lambda verdict: verdict.start)


def is_listed(line: str) -> bool:
    """Whether a line is one of a `QuotaError`'s, and not a record with a logger's prefix."""
    said = _any_cause().search(line)
    name = said and _name_before(line, said.start())
    return bool(name and (name["indent"] or line.startswith(name["model"])))


def conclude(verdicts: Sequence[Verdict], raised_from: Diagnosis | None) -> Diagnosis:
    """As in the `QuotaError`, the model that is back first. The server's own error says more."""
    if raised_from and any(raised_from.kind is each.diagnosis.kind for each in verdicts):
        alike = [each for each in verdicts if each.diagnosis.kind is raised_from.kind]
        return replace(raised_from, model=raised_from.model or conclude(alike, None).model)
    return min(reversed(verdicts), key=lambda verdict: verdict.wait).diagnosis


def _verdicts(text: str) -> Iterator[Verdict]:
    names_gemini = "Gemini" in text
    for pattern, meaning in _causes():
        for said in re.finditer(f": {pattern}(?:{_BACK})?", text):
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
    named_reset = meaning.kind is Kind.DAILY_QUOTA and said["wait"] and not said["guess"]
    return replace(
        meaning,
        dimension=meaning.dimension or Violation(about=unit).dimension,
        retry_after=wait if named_reset else None,
        model=model,
        limit=int(limit) if limit else None,
        message=said[0].removeprefix(": ").strip(),
        evidence="gemini-quota's own message says so",
    )


def _name_before(text: str, end: int) -> re.Match[str] | None:
    return re.search(_NAME, text[max(0, end - _LONGEST_NAME) : end].rpartition(": ")[2])


@functools.cache
def _causes() -> list[tuple[str, Diagnosis]]:
    """A pattern for each clause that `cause` can write, and what it stands for."""
    meanings = [Diagnosis(kind) for kind in Kind if kind is not Kind.OTHER]
    meanings += [
        replace(case, dimension="requests") if case.quota_id == IDENTICAL_PAYLOAD else case
        for case in CASES
    ]
    causes = [(TOO_LARGE.cause, Diagnosis(Kind.RATE_LIMIT, "input_tokens"))]
    for meaning in meanings:
        around_figure = re.split(r" \(1\b[^)]*\)", cause(replace(meaning, limit=1)))
        causes.append((_FIGURE.join(map(re.escape, around_figure)), meaning))
    return causes


@functools.cache
def _any_cause() -> re.Pattern[str]:
    # Only the first words, since the rest may have been wrapped on to the next line.
    openings = (pattern.partition(_FIGURE)[0].split(r"\ ")[:3] for pattern, _ in _causes())
    return re.compile(f": (?:{'|'.join(map(' '.join, openings))})")
