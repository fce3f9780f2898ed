"""What the commands' input and output have in common."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Sequence

import click

TEXT_FILE = click.File(encoding="utf-8-sig", errors="replace")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def echo_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def heading(text: str) -> str:
    return click.style(printable(text), bold=True)


def labelled(rows: Iterable[tuple[str, str | None]]) -> str:
    """Labels on the left and wrapped text on the right. Rows with no text are left out."""
    filled = [(label, printable(text)) for label, text in rows if text]
    indent = max(len(label) for label, _ in filled) + 4
    return "\n".join(
        textwrap.fill(
            text,
            width=min(100, shutil.get_terminal_size((100, 24)).columns),
            initial_indent=f"  {label}".ljust(indent),
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for label, text in filled
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """A header and its rows, with the first column on the left and figures on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join(["", name.ljust(first), *map(str.rjust, figures, others)])
        for name, *figures in cells
    )
