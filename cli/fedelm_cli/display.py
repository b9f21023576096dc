"""Laying out results on standard output."""

from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from fedelm.model.findings import Explanation
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation, Metrics
from fedelm_cli import findings, guarantees, listings, terms
from fedelm_cli.listings import Listing
from fedelm_cli.pipes import results
from fedelm_cli.records import as_json
from fedelm_cli.text import printable, printable_lines, some

WIDEST_MATRIX = 12
"""With more classes than this, a confusion matrix does not fit a terminal, and recalls take its place."""
MOST_EFFECTS = 20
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
    summary, found = model.summary, model.summary.findings
    rows_are = "later row" if summary.options.holdout_after else "held-out row"
    unseen = "Scores of each site, by a model that never saw it"
    return [
        listings.overview(model),
        *findings.exclusions(summary.exclusions),
        *terms.coefficients(model),
        *(scores_of(summary.holdout, rows_are, found.linear_holdout) if summary.holdout else []),
        *(
            [findings.by_site(unseen, sites, found.linear_site_validation), *findings.across_sites(sites)]
            if (sites := found.site_validation)
            else []
        ),
    ]


def evaluation_of(evaluation: Evaluation) -> list[Listing | str]:
    sites = evaluation.by_site
    return [
        *findings.exclusions(evaluation.exclusions),
        *scores_of(evaluation),
        *(
            findings.evaluated_by_site(sites)
            if sites
            else [f"These are the rows of {some(evaluation.site_names)}."]
        ),
        *findings.compared(evaluation),
        *guarantees.notes(evaluation.privacy),
    ]


def explanation_of(explanation: Explanation) -> list[Listing | str]:
    effects = explanation.effects
    outputs = [
        "Probability of " * (explanation.unit in ("log odds", "log hazard")) + name
        for name in explanation.outputs
    ]
    shown = effects[:MOST_EFFECTS] if len(outputs) <= WIDEST_MATRIX else ()
    return [
        *findings.exclusions(explanation.exclusions),
        findings.importance(explanation),
        *(findings.effect_table(effect, outputs) for effect in shown),
        "An effect is the mean prediction if every row had that value, with its other columns unchanged."
        + f" --json gives all {len(effects):,} effects." * (len(shown) < len(effects)),
    ]


def scores_of(metrics: Metrics, rows_are: str = "row", linear: Metrics | None = None) -> list[Listing]:
    return listings.scores(metrics, rows_are, WIDEST_MATRIX, linear)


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
