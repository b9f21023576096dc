"""A cohort, the scores by site and an explanation, as tables of plain text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from fedelm.model.findings import Cohort, ColumnSummary, Effect, Exclusion, Explanation, Group
from fedelm.model.pooling import across
from fedelm.model.summary import Evaluation, Metrics
from fedelm.tables.cells.times import YEAR
from fedelm_cli import guarantees
from fedelm_cli.listings import INDENT, Listing, with_interval
from fedelm_cli.text import counted, decimals, figure, percent, places_for, some, to_places

HIDDEN = "*"
HIDING = f"{HIDDEN} Hidden: a count from 1 to 4, a figure of so few rows, or one that would give those away."
_PARTS = {"season": "month"}
_SCORES = {
    "c_index": "C-index",
    "auc": "AUC",
    "rmse": "RMSE",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_over_expected": "Observed over expected",
}
_NAMES = {
    "season": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
    "weekday": "Mon Tue Wed Thu Fri Sat Sun",
}

Sites = Mapping[str, Metrics]


def exclusions(steps: Sequence[Exclusion]) -> list[Listing]:
    rows: list[tuple[str, ...]] = [(step.condition, _count(step.rows)) for step in steps]
    return [Listing("Conditions, in turn", rows, ("Rows had to meet", "Excluded"), numeric=True)] * bool(rows)


def cohort_tables(cohort: Cohort) -> list[Listing]:
    whole, outcomes, sites = ([g for g in _named(cohort) if g.by == by] for by in ("all", "outcome", "site"))
    tables = [_table(f"The cohort at {some(cohort.site_names)}", [*whole, *(outcomes or sites)], whole[0])]
    if outcomes and sites:
        tables.append(_table("By site", sites, whole[0]))
    return [*exclusions(cohort.exclusions), *tables, *survival_tables(cohort)]


def whole_table(cohort: Cohort) -> Listing:
    return _table("The cohort", _named(cohort), cohort.groups[0])


def _named(cohort: Cohort) -> list[Group]:
    return [
        replace(g, name=f"{cohort.targets[0]} = {g.name}") if g.by == "outcome" else g for g in cohort.groups
    ]


def survival_tables(cohort: Cohort) -> list[Listing]:
    rows: list[tuple[str, ...]] = []
    for name, curve in (cohort.survival or {}).items():
        shares = dict(zip(curve.times, zip(curve.survival, curve.low, curve.high, strict=True), strict=True))
        for time, followed in curve.at_risk:
            share, low, high = map(percent, shares.get(time, (1, 1, 1)))
            rows.append(
                (name * (not time), f"{time:,.12g}", f"{followed:,}", share, f"{low} to {high}" * bool(time))
            )
    header = ("", "Time", "At risk", "Without the event", "95% interval")
    return [Listing("Survival, by Kaplan and Meier", rows, header, numeric=True)] * bool(rows)


def cohort_notes(cohort: Cohort) -> list[str]:
    if cohort.privacy:
        return [
            *guarantees.notes(cohort.privacy),
            "A count of missing cells that is within the noise is not shown.",
        ]
    skipped = "A few rows" if cohort.skipped_rows is None else counted(cohort.skipped_rows, "row")
    hidden = any(HIDDEN in row[1:] for table in cohort_tables(cohort) for row in table.rows)
    return [
        *[HIDING] * hidden,
        *[f"{skipped} had no target, a rare class or a weight of 0, and stayed out."]
        * (cohort.skipped_rows != 0),
    ]


def _table(title: str, groups: list[Group], whole: Group) -> Listing:
    rows = [("Rows", *(_count(group.rows) for group in groups))]
    if whole.margin:
        rows.append((f"{INDENT}noise in each count, 95%", *(f"+/- {g.margin:,.0f}" for g in groups)))
    own = [{column.name: column for column in group.columns} for group in groups]
    for column in whole.columns:
        cells = [(group, columns.get(column.name)) for group, columns in zip(groups, own, strict=True)]
        for label, show in _lines(column, whole.margin or 0):
            rows.append((label, *(show(cell, group.rows) if cell else "" for group, cell in cells)))
    return Listing(title, rows, ("", *(group.name for group in groups)), numeric=True)


def _lines(
    column: ColumnSummary, margin: float
) -> list[tuple[str, Callable[[ColumnSummary, int | None], str]]]:
    """Every group's figures end at the third digit of the whole column's spread."""
    spread = (column.quartiles[-1] - column.quartiles[0] if column.quartiles else 0) or column.sd or 0
    places = places_for(spread or column.mean or 0)

    def value(number: float) -> str:
        if column.dated:
            moment = np.datetime64(round((number - 1970) * YEAR), "s")
            return str(np.datetime_as_string(moment, "D" if spread < 1 else "M"))
        return f"{round(number, places) + 0.0:,.12g}"

    def level(name: str) -> Callable[[ColumnSummary, int | None], str]:
        return lambda cell, rows: _count((cell.levels or {})[name], rows)

    def mean(cell: ColumnSummary, rows: int | None) -> str:
        if cell.mean is None:
            return _lacking(cell, rows)
        return f"{to_places(cell.mean, places)} ({to_places(cell.sd or 0, places)})"

    def quartiles(cell: ColumnSummary, rows: int | None) -> str:
        if not cell.quartiles:
            return _lacking(cell, rows)
        low, median, high = map(value, cell.quartiles)
        return f"{median} ({low} to {high})"

    def noise(
        name: str, show: Callable[[float], str]
    ) -> tuple[str, Callable[[ColumnSummary, int | None], str]]:
        label = f"{INDENT}{guarantees.NOISE}: {'SD' if name == 'sd' else name}"
        return label, lambda cell, _: " to ".join(map(show, (cell.intervals or {}).get(name, ())))

    lines: list[tuple[str, Callable[[ColumnSummary, int | None], str]]] = [(column.name, lambda *_: "")]
    if column.levels is not None:
        lines += [(INDENT + name, level(name)) for name in column.levels]
    elif column.dated and column.mean is not None:
        lines = [(f"{column.name}, median (quartiles)", quartiles)]
    elif column.mean is not None:
        lines = [(f"{column.name}, mean (SD)", mean), (f"{INDENT}median (quartiles)", quartiles)]
    if column.intervals:
        moments = () if column.dated else ("mean", "sd")
        lines += [
            *(noise(name, lambda end: to_places(end, places)) for name in moments),
            noise("median", value),
        ]
    if column.missing is None or column.missing > margin or (column.levels is None and column.mean is None):
        lines.append((f"{INDENT}missing", lambda cell, rows: _count(cell.missing, rows)))
    return lines


def _lacking(cell: ColumnSummary, rows: int | None) -> str:
    return "n/a" if cell.intervals is not None or (rows is not None and cell.missing == rows) else HIDDEN


def _count(count: int | None, rows: int | None = None) -> str:
    return HIDDEN if count is None else f"{count:,} ({count / rows:.1%})" if rows and count else f"{count:,}"


def headline(metrics: Metrics) -> tuple[str, float | None]:
    """The one score by which models and sites are compared."""
    if metrics.horizon:
        return "C-index", metrics.c_index
    return ("AUC", metrics.auc) if metrics.rmse is None else ("R2", metrics.r2)


def mean_of(sites: Sites, score: Callable[[Metrics], float | None]) -> float | None:
    values = [value for metrics in sites.values() if (value := score(metrics)) is not None]
    return fmean(values) if values else None


def by_site(title: str, sites: Sites, linear: Sites | None = None, noun: str = "Site") -> Listing:
    first = next(iter(sites.values()))
    alone = len(first.by_target or ()) <= 1
    unknown = any(metrics.unknown_class_rows for metrics in sites.values())
    scores = [
        ("C-index (95% interval)", "c_index", decimals)
        if first.horizon
        else ("AUC (95% interval)", "auc", decimals),
        ("Accuracy", "accuracy", percent),
        ("Brier", "brier", decimals),
        ("Cal. slope", "calibration_slope", "{:.2f}".format),
        ("Cal. intercept", "calibration_intercept", "{:+z.2f}".format),
        ("O/E", "observed_over_expected", "{:.2f}".format),
        ("R2", "r2", decimals),
        *[("RMSE", "rmse", figure)] * alone,
        ("Bias", "bias", figure),
        ("Coverage", "interval_coverage", percent),
        *[("Of an unknown class", "unknown_class_rows", figure)] * unknown,
    ]
    columns: dict[str, list[str]] = {"Rows": [*(f"{metrics.rows:,}" for metrics in sites.values()), ""]}
    for label, name, show in scores:
        values = [getattr(metrics, name) for metrics in sites.values()]
        if known := [value for value in values if value is not None]:
            cells = ("n/a" if value is None else show(value) for value in values)
            last = "" if name == "unknown_class_rows" else show(fmean(known))
            columns[label] = [
                *((with_interval(own, name) for own in sites.values()) if "95%" in label else cells),
                last,
            ]
    if linear:
        values = [headline(linear[site])[1] if site in linear else None for site in sites]
        mean = mean_of(linear, lambda metrics: headline(metrics)[1])
        columns[f"Linear {headline(first)[0]}"] = list(map(decimals, [*values, mean]))
    rows = list(zip([*sites, "Mean of the sites"], *columns.values(), strict=True))
    title += f", with risks by {first.horizon:,.12g}" if first.horizon else ""
    if noun != "Site":
        return Listing(title, rows[:-1], (noun, *columns), numeric=True)
    return Listing(f"{title} (each site counts once in the mean)", rows, (noun, *columns), numeric=True)


def across_sites(sites: Sites) -> list[Listing]:
    rows: list[tuple[str, ...]] = [
        (
            _SCORES[name],
            decimals(own.mean),
            *(
                f"{decimals(a)} to {decimals(b)}"
                for a, b in [(own.low, own.high), (own.new_low, own.new_high)]
            ),
        )
        for name, own in across(sites.values()).items()
    ]
    header = ("", "Mean", "95% interval", "At a new site, 95%")
    return [Listing("Over the sites, with random effects", rows, header, numeric=True)] * bool(rows)


def compared(evaluation: Evaluation) -> list[Listing]:
    """The subgroups, and the existing score."""
    tables = (
        [by_site(f"By {evaluation.by}", groups, noun=f"{evaluation.by} =")]
        if (groups := evaluation.by_group)
        else []
    )
    if found := evaluation.against:
        show = figure if found.score == "rmse" else decimals
        interval = f" ({show(found.low)} to {show(found.high)})" * (found.low is not None)
        row = (_SCORES[found.score], show(found.model), show(found.other), show(found.difference) + interval)
        header = ("", "This model", found.column, "Difference" + " (95% interval)" * bool(interval))
        tables.append(
            Listing(
                f"Against {found.column}, on the {counted(found.rows, 'row')} that have it",
                [row],
                header,
                numeric=True,
            )
        )
    return tables


def evaluated_by_site(sites: Sites) -> list[Listing]:
    """The scores, and then those that depend on the threshold, if one serves."""
    tables = [by_site("By site", sites), *across_sites(sites)]
    if (threshold := next(iter(sites.values())).threshold) is not None:
        rows = [
            (
                site,
                *map(percent, (own.sensitivity, own.specificity, own.ppv, own.npv)),
                decimals(own.net_benefit),
            )
            for site, own in sites.items()
        ]
        header = ("Site", "Sensitivity", "Specificity", "PPV", "NPV", "Net benefit")
        tables.append(Listing(f"By site, at a threshold of {figure(threshold)}", rows, header, numeric=True))
    return tables


def importance(explanation: Explanation) -> Listing:
    return Listing(
        f"Importance, on {counted(explanation.rows, 'row')} of {some(explanation.site_names)}",
        [(name, figure(size)) for name, size in explanation.importance.items()],
        ("Column", f"Mean shift, in {explanation.unit}"),
        numeric=True,
    )


def name_of(effect: Effect) -> str:
    return f"{effect.column} ({_PARTS.get(effect.part, effect.part)})" if effect.part else effect.column


def settings_of(effect: Effect) -> list[str]:
    """A name for each of its predictions."""
    names = _NAMES.get(effect.part or "", "").split()
    return names or [*(f"{value:.10g}" for value in effect.values), *effect.levels]


def effect_table(effect: Effect, outputs: Sequence[str]) -> Listing:
    rows = [
        (name, *map(figure, means))
        for name, means in zip(settings_of(effect), effect.predictions, strict=True)
    ]
    return Listing(f"Effect of {name_of(effect)}", rows, ("Set to", *outputs), numeric=True)
