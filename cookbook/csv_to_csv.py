"""Label the rows of a CSV file at half price, with Gemini's Batch API.

It reads reviews.csv, which needs a column named "text", and writes labelled.csv with two more
columns: the label, and the error of a row that got none. If there is no reviews.csv it makes one
up: 300 rows for the simulator, 20 for `--live`. `--dir DIR` is where both files are.

A job takes minutes, and on a bad day hours. Stop the program whenever you like. The next run
collects the jobs that were submitted, and asks only for the rows that have no answer yet.
"""

import csv
import io
import json
import re
import sys
from pathlib import Path
from typing import Literal

from _samples import reviews, sentiment
from _simulator import simulator_or_live
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from gemini_quota import QuotaGuard
from langchain_gemini_quota import QuotaAwareChatModel

PROMPT = ChatPromptTemplate.from_template("What is the sentiment of this review?\n\n{text}")
FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.,]+$)")


class Label(BaseModel):
    sentiment: Literal["positive", "negative", "neutral"]


def label_file(source: Path, target: Path, guard: QuotaGuard, column: str = "text") -> None:
    header, rows, at = read_table(source, column)
    llm = QuotaAwareChatModel(model="gemini-flash-lite-latest@batch", guard=guard)
    chain = PROMPT | llm.with_structured_output(Label)

    texts = [{"text": row[at]} for row in rows if row[at].strip()]
    resume = target.with_suffix(".db")
    with guard.job(resume=resume, max_cost=20, calls=len(texts), progress=True) as job:
        results = iter(chain.batch(texts, return_exceptions=True))

    for row in rows:
        result = next(results) if row[at].strip() else "The row has no text."
        row += [result.sentiment, ""] if isinstance(result, Label) else ["", str(result)]
    write_table(target, [[*header, "label", "error"], *rows])
    labelled = sum(not row[-1] for row in rows)
    print(f"{labelled:,} of {len(rows):,} rows are labelled in {target}, for ${job.cost:.4f}.")


def read_table(path: Path, column: str) -> tuple[list[str], list[list[str]], int]:
    """The header, which is the first line that names `column`, the rows, and that position."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        sys.exit(f'{path} is not UTF-8. Save it as "CSV UTF-8".')
    cell = rf'(^|[,;\t|]) *"?{re.escape(column)}"? *($|[,;\t|])'
    if not (found := re.search(cell, text, re.IGNORECASE | re.MULTILINE)):
        sys.exit(f'{path} has no column named "{column}".')

    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    separator = found[1] or found[2] or ","
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        header = next(line for line in reader if column in (c.strip().lower() for c in line))
        for line in reader:
            if "".join(line[len(header) :]).strip():
                raise csv.Error("it has more cells than the header. Put its text in quotes")
            if "".join(line).strip():
                rows.append((line + [""] * len(header))[: len(header)])
    except csv.Error as error:
        sys.exit(f"{path}, line {reader.line_num}: {error}.")
    return header, rows, [name.strip().lower() for name in header].index(column)


def write_table(path: Path, rows: list[list[str]]) -> None:
    """A spreadsheet would run a cell such as "=1+1", so such a cell gets an apostrophe."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([f"'{c}" if FORMULA.match(c) else c for c in row] for row in rows)


if __name__ == "__main__":
    with simulator_or_live(
        reply=lambda request: json.dumps({"sentiment": sentiment(request.text)})
    ) as run:
        if not (source := Path("reviews.csv")).exists():
            samples = enumerate(reviews(20 if run.live else 300))
            write_table(source, [["id", "text"], *([str(n), text] for n, text in samples)])
        label_file(source, Path("labelled.csv"), QuotaGuard.batch(clock=run.clock))
