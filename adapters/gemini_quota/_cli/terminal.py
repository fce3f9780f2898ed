"""What the commands' input and output have in common."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

import click

from gemini_quota._classify.text import excerpt

TEXT_FILE = click.File(encoding="utf-8-sig", errors="replace")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_as_json = partial(json.dumps, default=partial(datetime.isoformat, timespec="seconds"))


def echo_json(members: Mapping[str, object]) -> None:
    """Print a JSON object. An iterator in it is printed as a list, without being kept in memory."""
    for position, (name, value) in enumerate(members.items()):
        click.echo(f"{',' if position else '{'}\n  {_as_json(name)}: ", nl=False)
        if isinstance(value, Iterator):
            click.echo("[", nl=False)
            for number, item in enumerate(value):
                click.echo(f"{',' if number else ''}\n    {_as_json(item)}", nl=False)
            click.echo("\n  ]", nl=False)
        else:
            click.echo(_as_json(value, indent=2).replace("\n", "\n  "), nl=False)
    click.echo("\n}")


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shortened(name: str) -> str:
    return excerpt(printable(name), 40)


def heading(text: str) -> str:
    return click.style(printable(text), bold=True)


def labelled(rows: Iterable[tuple[str, str | None]]) -> str:
    """Put labels on the left and wrapped text on the right, and leave out rows with no text."""
    filled = [(printable(label), printable(text)) for label, text in rows if text]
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
    """Align the first column on the left, and the others, which hold figures, on the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join(["", name.ljust(first), *map(str.rjust, figures, others)])
        for name, *figures in cells
    )
