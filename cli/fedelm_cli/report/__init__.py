"""The HTML report: one page that needs no script and no network."""

from pathlib import Path
from typing import Any

import jinja2

from fedelm.formats.storage import replacing
from fedelm.model.findings import Cohort
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation, Summary
from fedelm_cli import findings, listings, terms
from fedelm_cli.report import drivers
from fedelm_cli.report.optimiser import gap_chart, tuning_chart
from fedelm_cli.report.performance import parts
from fedelm_cli.report.question import question
from fedelm_cli.report.survival import survival_charts
from fedelm_cli.report.traffic import traffic
from fedelm_cli.report.updates import live_record
from fedelm_cli.text import printable, some

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("fedelm_cli", "report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_rendered = _TEMPLATES.get_template("page.html", globals={"indent": listings.INDENT}).render
"""With a `name`, only that analysis's part of a page."""


def write_report(model: Model, path: Path, evaluation: Evaluation | None = None) -> None:
    with replacing(path) as draft:
        draft.write_text(_page(model, evaluation), "utf-8")


def write_study(title: str, results: dict[str, Any], judged: dict[str, str], path: Path) -> None:
    """`judged` names the model of each evaluation."""
    bodies = {}
    for name, found in results.items():
        if isinstance(found, Cohort):
            tables, notes = findings.cohort_tables(found), findings.cohort_notes(found)
            bodies[name] = _rendered(name=name, tables=tables, notes=notes, km=survival_charts(found, "Time"))
        else:
            bodies[name] = _page(results[judged[name] or name], found if judged[name] else None, name)
    with replacing(path) as draft:
        draft.write_text(_rendered(name="", title=title, bodies=bodies, judged=judged), "utf-8")


def _page(model: Model, evaluation: Evaluation | None, name: str = "") -> str:
    """With an evaluation, the cohort and the explanation are those of its rows."""
    summary = model.summary
    found = evaluation.findings if evaluation else summary.findings
    cohort, explanation = found.cohort, found.explanation
    excluded = findings.exclusions((evaluation or summary).exclusions)
    # Beside a cohort, other counts of rows and means of columns would give away what it hides.
    counts = cohort is None and not name
    runs: dict[str, Summary | Evaluation] = {"In training": summary}
    runs |= {"In this evaluation": evaluation} if evaluation else {}
    return _rendered(
        name=name,
        targets=some(model.schema.targets),
        summary=summary,
        question=question(model, evaluation, unused=counts),
        cohort=findings.cohort_tables(cohort) if cohort else [excluded],
        cohort_notes=findings.cohort_notes(cohort) if cohort else None,
        survival=survival_charts(cohort, model.schema.options.duration),
        parts=[*parts(model, evaluation), *live_record(model)],
        importance=explanation and drivers.importance(explanation),
        effects=drivers.effects(model, explanation) if explanation else [],
        coefficients=terms.coefficients(model),
        traffic=[traffic(title, run) for title, run in runs.items()],
        masked=all(run.masked for run in runs.values()),
        by_site=any(map(listings.shows_sites, runs.values())),
        columns=listings.columns(model, figures=counts),
        rules=terms.rules(model),
        overview=listings.overview(model, rows=False),
        optimiser=[] if summary.coefficients else [gap_chart(model), tuning_chart(model)],
    )
