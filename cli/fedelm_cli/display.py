"""Laying out results on standard output."""

from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fedelm.model.network import Model
from fedelm.model.summary import Metrics
from fedelm_cli import listings, terms
from fedelm_cli.listings import Listing
from fedelm_cli.pipes import results
from fedelm_cli.records import as_json
from fedelm_cli.text import printable, printable_lines

WIDEST_MATRIX = 12
"""With more classes than this, a confusion matrix does not fit a terminal, and recalls take its place."""
UNWRAPPED = 10_000
"""The width given to a file or a pipe."""


def show(*parts: Listing | str) -> None:
    """Print listings and paragraphs, with a blank line between them."""
    console = Console()
    if not console.is_terminal:
        console.width = UNWRAPPED
    with results():
        print("\n\n".join(_rendered(part, console) for part in parts))


def show_json(record: dict[str, Any]) -> None:
    with results():
        print(as_json(record))


def summary_of(model: Model) -> list[Listing]:
    holdout = model.summary.holdout
    return [
        listings.overview(model),
        *terms.coefficients(model),
        *(scores_of(holdout, "held-out row") if holdout else []),
    ]


def scores_of(metrics: Metrics, rows_are: str = "row") -> list[Listing]:
    return listings.scores(metrics, rows_are, WIDEST_MATRIX)


def _rendered(part: Listing | str, console: Console) -> str:
    if isinstance(part, str):
        return printable_lines(part)
    table = Table(box=None, show_header=bool(part.header), header_style="dim", pad_edge=False)
    for position, name in enumerate(part.header or [""] * len(part.rows[0])):
        figures = part.numeric and position > 0
        table.add_column(Text(printable(name)), justify="right" if figures else "left", overflow="fold")
    for row in part.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    with console.capture() as captured:
        console.print(Text(printable(part.title), "bold"))
        console.print(Padding(table, (0, 0, 0, 2), expand=False))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())
