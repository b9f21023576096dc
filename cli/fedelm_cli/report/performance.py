"""How well a model does: one part for each set of rows that it was scored on, the most telling first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from fedelm.federation.coordinator.cells import MOST_CURVES
from fedelm.model.network import Model
from fedelm.model.summary import Curves, Evaluation, Metrics
from fedelm_cli import scores
from fedelm_cli.listings import Listing
from fedelm_cli.report.charts import Axis, Chart, Line, Mark, Point, Strip, coloured, straight
from fedelm_cli.scores import Sites, headline
from fedelm_cli.text import counted, decimals, figure, some

WIDEST_MATRIX = 40
MOST_OUTPUTS = 4
"""Curves by site take a row of charts for each class or target, so only this many get them."""
_UNSEEN = "No site so named took part in the training."


@dataclass
class Part:
    title: str
    verdict: str
    note: str
    tables: list[Listing]
    forest: Strip | None
    charts: Sequence[Chart | None]
    details: list[Listing]


def parts(model: Model, evaluation: Evaluation | None) -> Iterator[Part]:
    summary, found = model.summary, model.summary.findings
    if evaluation:
        seen = [site for site in evaluation.site_names if site in summary.site_names]
        note = "If these are the rows that it was trained on, the scores flatter it." * bool(seen)
        trained = f"It was trained at {some(seen)} too." if seen else _UNSEEN
        part = _pooled("On the rows evaluated", f"At {some(evaluation.site_names)}", note, evaluation, None)
        part.verdict += f" {trained}"
        part.details[:0] = scores.compared(evaluation)
        if sites := evaluation.by_site:
            part.tables += scores.evaluated_by_site(sites)
            part.forest = _forest(sites, {})
        yield part
    if found.site_validation:
        yield _unseen(model, found.site_validation, found.linear_site_validation or {})
    if summary.holdout:
        later = summary.options.holdout_after
        note = (
            "These rows come after all that the model was trained and tuned on."
            if later
            else "These rows were drawn at random from the training's own sites and times, so a new site or "
            "a later time may see worse."
        )
        title = "On later rows" if later else "On held-out rows"
        yield _pooled(title, title, note, summary.holdout, found.linear_holdout)


def _pooled(title: str, opening: str, note: str, metrics: Metrics, linear: Metrics | None) -> Part:
    label, name = headline(metrics)
    score = scores.with_interval(metrics, name)
    verdict = f"{opening}, the {label} is {score}, over {counted(metrics.rows, 'row')}."
    if linear:
        verdict += f" An ordinary regression has {decimals(getattr(linear, name))}."
    if metrics.horizon:
        note += f" The other figures are for the risk by {metrics.horizon:,.12g}, and allow for censoring."
    overall, *details = scores.pooled(metrics, "row", WIDEST_MATRIX, linear)
    if metrics.rmse is None and len(metrics.curves) > 1:
        lines = {curves.name: curves for curves in metrics.curves}
        charts = [_roc(lines), _calibration(lines), _decision(lines)]
        note += " Each curve sets one class against the rest, and the AUC is their mean."
    else:
        charts = _by_output({"": metrics}, {"": linear} if linear else {})
    return Part(title, verdict, note, [overall], None, charts, details)


def _unseen(model: Model, sites: Sites, linear: Sites) -> Part:
    label, name = headline(next(iter(sites.values())))
    verdict = f"At a site that it never saw, the {label} is "
    if values := scores.known(sites, name):
        mean, low, high = map(decimals, (fmean(values), min(values), max(values)))
        verdict += f"{mean} on average, with each site counted once, from {low} to {high}."
        verdict += f" An ordinary regression has {decimals(scores.mean_of(linear, name))}." * bool(linear)
    else:
        verdict += "not defined, for the outcome does not vary there."
    rows = "later rows" if model.summary.options.holdout_after else "rows"
    note = (
        f"Each site's {rows} were scored by a model that was encoded, tuned and trained on the other sites "
        "alone. The final model, which learned from them all, should do about as well at a similar site. "
        f"{scores.left_out_together(model.summary.findings.site_groups)}"
    ).strip()
    if (outputs := model.schema.outputs) > 1:
        each = "class" if model.schema.task == "classification" else "target"
        note += f" The {label} is the mean of each {each}'s own."
        if MOST_OUTPUTS < outputs <= MOST_CURVES:
            note += f" Curves are drawn for the first {MOST_OUTPUTS}."
    table = scores.by_site("Scores of each site, left out in turn", sites, linear)
    drawn = _forest(sites, linear), _by_output(sites, linear)
    return Part("At sites that it never saw", verdict, note, [table, scores.across_sites(sites)], *drawn, [])


def _forest(sites: Sites, linear: Sites) -> Strip | None:
    label, name = headline(next(iter(sites.values())))

    def marks(site: str) -> Iterator[Mark]:
        for style, own in ("c0", sites[site]), ("grey", linear.get(site)):
            if own and (value := getattr(own, name)) is not None:
                yield Mark(value, style, *scores.interval_of(own, name))

    rows = [(site, list(marks(site)), decimals(getattr(own, name))) for site, own in sites.items()]
    ends = [x for _, own, _ in rows for mark in own for x in (mark.value, mark.low, mark.high)]
    if not ends:
        return None
    legend = [Line([], "c0", "This model"), Line([], "grey", "Ordinary regression")] * bool(linear)
    chance, note = 0.5, "Whiskers are 95% intervals. 0.5 is chance."
    if name == "r2":
        chance, note = 0, "0 is as good as the site's own mean."
    axis = Axis.over(label, [chance, 1, *(x for x in ends if x is not None)])
    return Strip(f"{label} by site", axis, rows, note, legend)


def _by_output(sites: Sites, linear: Sites) -> list[Chart | None]:
    """One line for each site. Their net benefits are pooled, since a decision rule would serve them all."""
    outputs = list(dict.fromkeys(curves.name for metrics in sites.values() for curves in metrics.curves))
    charts: list[Chart | None] = []
    classes = any(metrics.by_class for metrics in sites.values())
    for output in outputs[:MOST_OUTPUTS] if len(sites) > 1 else outputs:
        lines = _of(sites, output)
        pooled = {"This model": _joined(sites, output), "Ordinary regression": _joined(linear, output)}
        drawn = _roc(lines), _calibration(lines), _decision(pooled, alone=True)
        suffix = f": {'class ' * classes}{output}" * (len(outputs) > 1)
        charts += [replace(chart, title=chart.title + suffix) for chart in drawn if chart]
    return charts


def _of(sites: Sites, output: str) -> dict[str, Curves]:
    return {site: curves for site, own in sites.items() for curves in own.curves if curves.name == output}


def _joined(sites: Sites, output: str) -> Curves:
    found = {site: curves for site, curves in _of(sites, output).items() if curves.decision}
    weights = [sites[site].rows for site in found]
    points = zip(*(curves.decision for curves in found.values()), strict=True)
    return Curves(
        name=output,
        prevalence=fmean([curves.prevalence or 0 for curves in found.values()], weights) if found else None,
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
    values = [value for points in named.values() for point in points for value in (point.x, point.y)]
    if not values:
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
        own = [Line(named[name], style, name) for name, style in zip(named, ("c0", "grey"), strict=False)]
    above = "both zero and acting on all" if alone else "zero"
    note = f"Acting on the model is worth while at thresholds where it lies above {above}."
    return Chart("Decision curve", x, y, [*own, *[everyone] * alone], note)
