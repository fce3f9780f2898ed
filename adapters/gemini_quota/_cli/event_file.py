"""Read the events of a JSON Lines file, one at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

from gemini_quota._report.event_lines import decode
from gemini_quota._values.events import Event

MAX_LINE = 100_000  # An event takes about 500 characters.
MAX_LISTED = 10
# An event may follow half a line, or a byte order mark where files were joined with `cat`.
_START_OF_EVENT = re.compile(r'\ufeff(?=\{"|\s*$)|(?=\{"format":)')


@dataclass(slots=True)
class EventFile:
    """Yields a file's events. It counts and skips broken lines, as a full disk leaves them."""

    file: TextIO
    broken: int = 0
    problems: dict[int, str] = field(default_factory=dict)
    """What is wrong with the first few broken lines, by their number."""

    def __iter__(self) -> Iterator[Event]:
        pieces = iter(partial(self.file.readline, MAX_LINE), "")
        for number, line in enumerate(pieces, 1):
            if len(line) == MAX_LINE and not line.endswith("\n"):
                next((piece for piece in pieces if piece.endswith("\n")), None)
                self._skip(number, f"it is longer than {MAX_LINE:,} characters")
                continue
            for part in filter(str.strip, _START_OF_EVENT.split(line)):
                try:
                    yield decode(part)
                except ValueError as error:
                    self._skip(number, str(error)[:200])

    def _skip(self, number: int, problem: str) -> None:
        self.broken += 1
        if self.broken <= MAX_LISTED:
            self.problems[number] = problem
