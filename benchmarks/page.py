"""Writing results into docs/performance.md."""

import re
from collections.abc import Iterable, Sequence

from benchmarks.process import ROOT

PAGE = ROOT / "docs/performance.md"


def verdict(checks: dict[str, bool]) -> str:
    """The checks are named for what went wrong if they fail."""
    failed = [name for name, passed in checks.items() if not passed]
    return f"**missed**: {', '.join(failed)}" if failed else "met"


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def publish(section: str, text: str) -> None:
    """Replace what is between the section's markers."""
    between = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- /{section} -->)", re.DOTALL)
    page, found = between.subn(lambda _: f"\n{text}\n\n", PAGE.read_text(encoding="utf-8"))
    print(text, end="\n\n", flush=True)
    if not found:
        raise LookupError(f"{PAGE.name} has lost its <!-- {section} --> markers.")
    PAGE.write_text(page, encoding="utf-8")
