"""The HTML report: one page that needs no script and no network, made from the model alone."""

from importlib.resources import files
from pathlib import Path

import jinja2

from fedelm.formats.storage import replacing
from fedelm.model.network import Model
from fedelm_cli import listings, terms
from fedelm_cli.report.charts import gap_chart, tuning_chart
from fedelm_cli.report.traffic import traffic
from fedelm_cli.text import printable, some

WIDEST_MATRIX = 40


def write_report(model: Model, path: Path) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    summary = model.summary
    page = environment.from_string(files(__name__).joinpath("page.html").read_text("utf-8")).render(
        targets=some(model.schema.targets),
        summary=summary,
        overview=listings.overview(model),
        scores=listings.scores(summary.holdout, "held-out row", WIDEST_MATRIX) if summary.holdout else [],
        terms=[*terms.coefficients(model), *terms.rules(model)],
        gaps=gap_chart(model),
        tuning=tuning_chart(model),
        columns=listings.columns(model),
        traffic=traffic(summary),
    )
    with replacing(path) as draft:
        draft.write_text(page, "utf-8")
