"""Laying out results on standard output."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fedelm.model.findings import Cohort, Explanation
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation
from fedelm_cli import findings, listings, scores, terms
from fedelm_cli.listings import Listing
from fedelm_cli.pipes import results
from fedelm_cli.records import as_json
from fedelm_cli.text import printable, printable_lines, some

WIDEST_MATRIX = 12
"""With more classes than this, a confusion matrix does not fit a terminal, and recalls take its place."""
MOST_EFFECTS = 20
UNWRAPPED = 10_000
"""The width given to a file or a pipe."""
_EFFECT = "An effect is the mean prediction if every row had that value, with its other columns unchanged."

Shown = Listing | str


def show(*parts: Shown) -> None:
    """Print the listings and paragraphs that are not empty, with a blank line between them."""
    console = Console()
    if not console.is_terminal:
        console.width = UNWRAPPED
    with results():
        print("\n\n".join(_rendered(part, console) for part in parts if part))


def show_json(record: dict[str, Any]) -> None:
    with results():
        print(as_json(record))


def wrote(*paths: Path | None) -> str:
    return f"Wrote {' and '.join(str(path) for path in paths if path)}" if any(paths) else ""


def parts_of(found: Model | Cohort | Evaluation | Explanation) -> Iterator[Shown]:
    if isinstance(found, Model):
        yield from _model(found)
    elif isinstance(found, Cohort):
        yield from findings.cohort_tables(found)
        yield from findings.cohort_notes(found)
    else:
        yield findings.exclusions(found.exclusions)
        yield from _evaluation(found) if isinstance(found, Evaluation) else _explanation(found)


def _model(model: Model) -> Iterator[Shown]:
    summary, found = model.summary, model.summary.findings
    yield from (listings.overview(model), findings.exclusions(summary.exclusions), *terms.coefficients(model))
    if summary.holdout:
        rows_are = "later row" if summary.options.holdout_after else "held-out row"
        yield from scores.pooled(summary.holdout, rows_are, WIDEST_MATRIX, found.linear_holdout)
    if sites := found.site_validation:
        title = "Scores of each site, by a model that never saw it"
        yield from (scores.by_site(title, sites, found.linear_site_validation), scores.across_sites(sites))
        yield scores.left_out_together(found.site_groups)


def _evaluation(found: Evaluation) -> Iterator[Shown]:
    yield from scores.pooled(found, "row", WIDEST_MATRIX)
    whose = f"These are the rows of {some(found.site_names)}."
    yield from scores.evaluated_by_site(found.by_site) if found.by_site else [whose]
    yield from scores.compared(found)
    yield findings.noise_note(found.privacy)


def _explanation(found: Explanation) -> Iterator[Shown]:
    yield findings.importance(found)
    chance = "Probability of " * (found.unit in ("log odds", "log hazard"))
    outputs = [chance + name for name in found.outputs]
    shown = found.effects[:MOST_EFFECTS] if len(outputs) <= WIDEST_MATRIX else ()
    yield from (findings.effect_table(effect, outputs) for effect in shown)
    yield _EFFECT + f" --json gives all {len(found.effects):,} effects." * (len(shown) < len(found.effects))


def _rendered(part: Shown, console: Console) -> str:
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
