"""Writing results into the pages that show them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchmarks.process import ROOT

TABLES = ROOT / "benchmarks/README.md"
SUMMARY = ROOT / "docs/performance.md"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def publish(section: str, text: str, path: Path = TABLES) -> None:
    """Replace what is between the section's markers."""
    between = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- /{section} -->)", re.DOTALL)
    page, found = between.subn(lambda _: f"\n{text}\n\n", path.read_text(encoding="utf-8"))
    print(text, end="\n\n", flush=True)
    if not found:
        raise LookupError(f"{path.name} has lost its <!-- {section} --> markers.")
    path.write_text(page, encoding="utf-8")
