"""How well a model does: one part for each set of rows that it was scored on, the most telling first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean

from fedelm.federation.coordinator.study.appraisal import MOST_CURVES
from fedelm.model.network import Model
from fedelm.model.summary import Curves, Evaluation, Metrics
from fedelm_cli import findings, listings
from fedelm_cli.findings import Sites, headline, mean_of
from fedelm_cli.listings import Listing
from fedelm_cli.report.charts import Axis, Chart, Line, Mark, Point, Strip, coloured, straight
from fedelm_cli.text import counted, decimals, figure, some

WIDEST_MATRIX = 40
_RANGED = {"AUC": "auc", "C-index": "c_index"}
MOST_OUTPUTS = 4
"""Curves by site take a row of charts for each class or target, so only this many get them."""


@dataclass(frozen=True)
class Part:
    title: str
    verdict: str
    note: str
    tables: list[Listing]
    forest: Strip | None = None
    charts: list[Chart] = field(default_factory=list)
    details: list[Listing] = field(default_factory=list)


def parts(model: Model, evaluation: Evaluation | None) -> list[Part]:
    summary, found = model.summary, model.summary.findings
    result = []
    if evaluation:
        seen = [site for site in evaluation.site_names if site in summary.site_names]
        note = "If these are the rows that it was trained on, the scores flatter it." * bool(seen)
        sites_are = f"At {some(evaluation.site_names)}"
        part = _pooled("On the rows evaluated", sites_are, note, evaluation, None)
        origin = (
            f"It was trained at {some(seen)} too." if seen else "No site so named took part in the training."
        )
        part = replace(part, verdict=f"{part.verdict} {origin}")
        part = replace(part, details=[*findings.compared(evaluation), *part.details])
        if sites := evaluation.by_site:
            part = replace(
                part, tables=[*part.tables, *findings.evaluated_by_site(sites)], forest=_forest(sites, {})
            )
        result.append(part)
    if found.site_validation:
        result.append(_unseen(model, found.site_validation, found.linear_site_validation or {}))
    if summary.holdout:
        later = summary.options.holdout_after
        note = (
            "These rows come after all that the model was trained and tuned on."
            if later
            else "These rows were drawn at random from the training's own sites and times, so a new site or "
            "a later time may see worse."
        )
        title = "On later rows" if later else "On held-out rows"
        result.append(_pooled(title, title, note, summary.holdout, found.linear_holdout))
    return result


def _pooled(title: str, opening: str, note: str, metrics: Metrics, linear: Metrics | None) -> Part:
    name, value = headline(metrics)
    score = listings.with_interval(metrics, _RANGED[name]) if name in _RANGED else decimals(value)
    verdict = f"{opening}, the {name} is {score}, over {counted(metrics.rows, 'row')}."
    if linear:
        verdict += f" An ordinary regression has {decimals(headline(linear)[1])}."
    if metrics.horizon:
        note += f" The other figures are for the risk by {metrics.horizon:,.12g}, and allow for censoring."
    overall, *details = listings.scores(metrics, "row", WIDEST_MATRIX, linear)
    if metrics.rmse is None and len(metrics.curves) > 1:
        lines = {curves.name: curves for curves in metrics.curves}
        charts = list(filter(None, [_roc(lines), _calibration(lines), _decision(lines)]))
        note += " Each curve sets one class against the rest, and the AUC is their mean."
    else:
        charts = _by_output({"": metrics}, {"": linear} if linear else {})
    return Part(title, verdict, note, [overall], None, charts, details)


def _unseen(model: Model, sites: Sites, linear: Sites) -> Part:
    name = headline(next(iter(sites.values())))[0]
    values = [value for metrics in sites.values() if (value := headline(metrics)[1]) is not None]
    verdict = f"At a site that it never saw, the {name} is not defined, for the outcome does not vary there."
    if values:
        verdict = (
            f"At a site that it never saw, the {name} is {decimals(fmean(values))} on average, "
            "with each site counted once, "
            f"from {decimals(min(values))} to {decimals(max(values))}."
        )
        if linear:
            verdict += f" An ordinary regression has {decimals(mean_of(linear, lambda m: headline(m)[1]))}."
    rows = "later rows" if model.summary.options.holdout_after else "rows"
    note = (
        f"Each site's {rows} were scored by a model that was encoded, tuned and trained on the other sites "
        "alone. The final model, which learned from them all, should do about as well at a similar site."
    )
    if (outputs := model.schema.outputs) > 1:
        each = "class" if model.schema.task == "classification" else "target"
        note += f" The {name} is the mean of each {each}'s own."
        if MOST_OUTPUTS < outputs <= MOST_CURVES:
            note += f" Curves are drawn for the first {MOST_OUTPUTS}."
    table = findings.by_site("Scores of each site, left out in turn", sites, linear)
    return Part(
        "At sites that it never saw",
        verdict,
        note,
        [table, *findings.across_sites(sites)],
        _forest(sites, linear),
        _by_output(sites, linear),
    )


def _forest(sites: Sites, linear: Sites) -> Strip | None:
    def marks(metrics: Metrics | None, style: str) -> list[Mark]:
        name, value = headline(metrics) if metrics else ("", None)
        ends = (getattr(metrics, f"{_RANGED.get(name, 'auc')}_{end}") for end in ("low", "high"))
        return [] if value is None else [Mark(value, style, *ends)]

    rows = [
        (site, [*marks(metrics, "c0"), *marks(linear.get(site), "grey")], decimals(headline(metrics)[1]))
        for site, metrics in sites.items()
    ]
    values = [
        x for _, own, _ in rows for mark in own for x in (mark.value, mark.low, mark.high) if x is not None
    ]
    if not values:
        return None
    name = headline(next(iter(sites.values())))[0]
    legend = [Line([], "c0", "This model"), Line([], "grey", "Ordinary regression")] * bool(linear)
    note = (
        "Whiskers are 95% intervals. 0.5 is chance."
        if name in _RANGED
        else "0 is as good as the site's own mean."
    )
    return Strip(
        f"{name} by site", Axis.over(name, [0.5 if name in _RANGED else 0, 1, *values]), rows, note, legend
    )


def _by_output(sites: Sites, linear: Sites) -> list[Chart]:
    """One line for each site. Their net benefits are pooled, since a decision rule would serve them all."""
    outputs = list(dict.fromkeys(curves.name for metrics in sites.values() for curves in metrics.curves))
    charts: list[Chart] = []
    classes = any(metrics.by_class for metrics in sites.values())
    for output in outputs[:MOST_OUTPUTS] if len(sites) > 1 else outputs:
        lines = {site: curves for site, _, curves in _of(sites, output)}
        pooled = {"This model": _joined(sites, output), "Ordinary regression": _joined(linear, output)}
        drawn = _roc(lines), _calibration(lines), _decision(pooled, alone=True)
        suffix = f": {'class ' * classes}{output}" * (len(outputs) > 1)
        charts += [replace(chart, title=chart.title + suffix) for chart in drawn if chart]
    return charts


def _of(sites: Sites, output: str) -> Iterator[tuple[str, int, Curves]]:
    return (
        (site, own.rows, curves)
        for site, own in sites.items()
        for curves in own.curves
        if curves.name == output
    )


def _joined(sites: Sites, output: str) -> Curves:
    found = [(rows, curves) for _, rows, curves in _of(sites, output) if curves.decision]
    if not found:
        return Curves(name=output)
    weights = [rows for rows, _ in found]
    points = zip(*(curves.decision for _, curves in found), strict=True)
    return Curves(
        name=output,
        prevalence=fmean([curves.prevalence or 0 for _, curves in found], weights),
        decision=tuple((own[0][0], fmean([benefit for _, benefit in own], weights)) for own in points),
    )


def _roc(lines: Mapping[str, Curves]) -> Chart | None:
    if not any(curves.roc for curves in lines.values()):
        return None
    named = {name: [Point(*point) for point in curves.roc] for name, curves in lines.items()}
    x, y = Axis.over("1 - specificity", [0, 1]), Axis.over("Sensitivity", [0, 1])
    note = "The nearer the top left corner, the better the rows are ranked."
    return Chart("ROC curve", x, y, [straight((0, 0), (1, 1)), *coloured(named)], note)


def _calibration(lines: Mapping[str, Curves]) -> Chart | None:
    named = {
        name: [
            Point(told, seen, f"{counted(rows, 'row')}: {figure(told)} predicted, {figure(seen)} observed")
            for told, seen, rows in curves.calibration
        ]
        for name, curves in lines.items()
    }
    if not (
        values := [value for points in named.values() for point in points for value in (point.x, point.y)]
    ):
        return None
    risks = any(curves.prevalence is not None for curves in lines.values())
    x = Axis.over("Predicted probability" if risks else "Mean prediction", values + [0] * risks)
    y = replace(x, title="Observed share" if risks else "Mean true value")
    note = "Rows are grouped by prediction. Above the diagonal, the model predicts too little."
    return Chart("Calibration", x, y, [straight((x.low, x.low), (x.high, x.high)), *coloured(named)], note)


def _decision(lines: Mapping[str, Curves], alone: bool = False) -> Chart | None:
    """If `alone`, all lines are for one outcome, and acting on every row is drawn beside them."""
    lines = {name: curves for name, curves in lines.items() if curves.decision}
    if not (top := max((curves.prevalence or 0 for curves in lines.values()), default=0)):
        return None
    useful = [cut for curves in lines.values() for cut, benefit in curves.decision if benefit > top / 50]
    x = Axis.over("Threshold probability", [0, min(max([*useful, 2 * top, 0.05]), 1)])
    y = Axis.over("Net benefit", [0, top])
    named = {name: [Point(*p) for p in curves.decision if p[0] <= x.high] for name, curves in lines.items()}
    cuts = (min(x.high, 0.99) * step / 100 for step in range(101))
    everyone = Line([Point(cut, top - (1 - top) * cut / (1 - cut)) for cut in cuts], "guide", "Act on all")
    own = coloured(named)
    if alone:
        own = [
            replace(line, style=style, name=name)
            for line, style, name in zip(own, ("c0", "grey"), lines, strict=False)
        ]
    note = "Acting on the model is worth while at thresholds where it lies above " + (
        "both zero and acting on all." if alone else "zero."
    )
    return Chart("Decision curve", x, y, [*own, *[everyone] * alone], note)
