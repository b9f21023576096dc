"""Scores as tables of plain text: overall, by class or target, and by site or group."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from fedelm.model.findings import FEWEST
from fedelm.model.pooling import across
from fedelm.model.summary import INTERVAL, Evaluation, Metrics, Scores
from fedelm_cli.listings import INDENT, Listing
from fedelm_cli.text import NOISE, counted, decimals, figure, percent, some

Sites = Mapping[str, Metrics]
Column = tuple[str, str, Callable[[Any], str] | None]
"""A heading, the name of a score, and its format. Without one, the score is shown with its interval."""

_RATES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}
_NAMES = {
    "c_index": "C-index",
    "auc": "AUC",
    "r2": "R2",
    "rmse": "RMSE",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
    "observed_over_expected": "Observed over expected",
}


def headline(metrics: Metrics) -> tuple[str, str]:
    """The label and the name of the one score by which models and sites are compared."""
    name = "c_index" if metrics.horizon else "auc" if metrics.rmse is None else "r2"
    return _NAMES[name], name


def known(named: Mapping[str, Scores], name: str) -> list[float]:
    return [value for own in named.values() if (value := getattr(own, name)) is not None]


def mean_of(sites: Sites, name: str) -> float | None:
    return fmean(values) if (values := known(sites, name)) else None


def interval_of(scores: Scores, name: str) -> tuple[float | None, float | None]:
    return getattr(scores, f"{name}_low", None), getattr(scores, f"{name}_high", None)


def with_interval(scores: Scores, name: str) -> str:
    low, high = interval_of(scores, name)
    return decimals(getattr(scores, name)) + f" ({_range(low, high)})" * (low is not None)


def _range(low: float | None, high: float | None) -> str:
    return f"{decimals(low)} to {decimals(high)}"


def pooled(
    metrics: Metrics, rows_are: str, widest_matrix: int, linear: Metrics | None = None
) -> list[Listing]:
    """The overall scores, and then those by class or by target. `rows_are` is a noun, such as "row"."""
    own, beside, header = _overall(metrics), list[dict[str, str]](), tuple[str, ...]()
    if metrics.intervals:
        ends: Any = ({name: both[side] for name, both in metrics.intervals.items()} for side in (0, 1))
        low, high = (_overall(replace(metrics, **end)) for end in ends)
        beside = [{name: f"{low[name]} to {high[name]}" for name in own if low[name] != high[name]}]
        header = ("", "Score", NOISE)
    elif linear:
        beside, header = [_overall(linear)], ("", "This model", "Ordinary regression")
    rows = [(name, text, *(other.get(name, "") for other in beside)) for name, text in own.items()]
    title = f"Scores on {'about ' * (metrics.intervals is not None)}{counted(metrics.rows, rows_are)}"
    title += f", by their weights ({figure(metrics.weight)} in all)" if metrics.weight else ""
    listings = [Listing(title, rows or [("None", "")], header)]
    if metrics.classes and metrics.confusion:
        by_class = _confusion if len(metrics.classes) <= widest_matrix else _recalls
        listing = by_class(metrics.classes, metrics.confusion)
        rounded = f", rounded like its rates to hide counts under {FEWEST}" * metrics.blurred
        listings.append(replace(listing, title=listing.title + rounded))
    if len(targets := {each.name: each for each in metrics.by_target or ()}) > 1:
        title, noun = ("By label", "Label") if metrics.rmse is None else ("Errors by target", "Target")
        listings.append(_by_output(title, noun, targets))
    if 0 < len(classes := {each.name: each for each in metrics.by_class or ()}) <= widest_matrix:
        listings.append(_by_output("Each class against the rest", "Class", classes))
    return listings


def _overall(metrics: Metrics) -> dict[str, str]:
    lines: list[Column] = [
        ("C-index (95% interval)", "c_index", None),
        ("For the risk by the time", "horizon", "{:,.12g}".format),
        ("Accuracy", "accuracy", percent),
        ("Balanced accuracy", "balanced_accuracy", percent),
        ("AUC", "auc", figure),
        (f"{INDENT}95% interval", "auc_low", lambda low: _range(low, metrics.auc_high)),
        ("Log loss", "log_loss", figure),
        ("Brier score", "brier", figure),
        ("Calibration slope (1 is ideal)", "calibration_slope", None),
        ("Calibration intercept (0 is ideal)", "calibration_intercept", None),
        ("Observed over expected (1 is ideal)", "observed_over_expected", None),
        ("Threshold", "threshold", figure),
        *((INDENT * bool(metrics.threshold) + label, name, percent) for name, label in _RATES.items()),
        (f"{INDENT}Net benefit", "net_benefit", figure),
        # A mean of errors in several targets' units says little.
        *[("RMSE", "rmse", figure)] * (len(metrics.by_target or ()) == 1),
        ("R2", "r2", figure),
        ("Poisson deviance", "deviance", figure),
        ("aRRMSE", "arrmse", figure),
        ("Bias (predicted less true)", "bias", figure),
        (f"Coverage of the {INTERVAL:.0%} interval", "interval_coverage", percent),
        *[("Rows skipped for a missing target", "skipped_rows", figure)] * bool(metrics.skipped_rows),
        *[("Rows of an unknown class, counted wrong", "unknown_class_rows", figure)]
        * bool(metrics.unknown_class_rows),
    ]
    return {label: cells[0] for label, cells in _columns({"": metrics}, lines).items()}


def _columns(named: Mapping[str, Scores], columns: list[Column], noise: bool = False) -> dict[str, list[str]]:
    """Those in which any score is known, by their headings."""

    def cell(scores: Scores, name: str, show: Callable[[Any], str] | None) -> str:
        if show is None or getattr(scores, name) is None:
            return with_interval(scores, name)
        low, high = map(show, (scores.intervals or {}).get(name, (0, 0)))
        return show(getattr(scores, name)) + f" ({low} to {high})" * (noise and low != high)

    shown = (column for column in columns if known(named, column[1]))
    return {label: [cell(own, name, show) for own in named.values()] for label, name, show in shown}


def _confusion(classes: tuple[str, ...], counts: tuple[tuple[int, ...], ...]) -> Listing:
    return Listing(
        "Confusion matrix (true class down, predicted class across)",
        [(label, *(f"{count:,}" for count in row)) for label, row in zip(classes, counts, strict=True)],
        header=("", *classes),
        shades=[[count / max(sum(row), 1) for count in row] for row in counts],
    )


def _recalls(classes: tuple[str, ...], counts: tuple[tuple[int, ...], ...]) -> Listing:
    rows = [
        (label, f"{sum(row):,}", percent(row[k] / sum(row) if any(row) else None))
        for k, (label, row) in enumerate(zip(classes, counts, strict=True))
    ]
    return Listing("By class", rows, ("Class", "Rows", "Recall"))


def _by_output(title: str, noun: str, outputs: Mapping[str, Scores]) -> Listing:
    columns: list[Column] = [
        ("RMSE", "rmse", figure),
        ("R2", "r2", figure),
        ("Relative RMSE", "rrmse", figure),
        ("Bias", "bias", figure),
        ("Coverage", "interval_coverage", percent),
        *[("Accuracy", "accuracy", percent), ("Balanced accuracy", "balanced_accuracy", percent)]
        * (noun == "Label"),
        ("AUC (95% interval)", "auc", None),
        ("Sensitivity", "sensitivity", percent),
        ("Specificity", "specificity", percent),
        ("Cal. slope", "calibration_slope", decimals),
        ("Cal. intercept", "calibration_intercept", decimals),
    ]
    cells = _columns(outputs, columns, noise=True)
    return Listing(title, list(zip(outputs, *cells.values(), strict=True)), (noun, *cells))


def by_site(title: str, sites: Sites, linear: Sites | None = None, noun: str = "Site") -> Listing:
    first = next(iter(sites.values()))
    label, name = headline(first)
    scores: list[Column] = [
        *[(f"{label} (95% interval)", name, None)] * (name != "r2"),
        ("Accuracy", "accuracy", percent),
        ("Brier", "brier", decimals),
        ("Cal. slope", "calibration_slope", "{:.2f}".format),
        ("Cal. intercept", "calibration_intercept", "{:+z.2f}".format),
        ("O/E", "observed_over_expected", "{:.2f}".format),
        ("R2", "r2", decimals),
        *[("RMSE", "rmse", figure)] * (len(first.by_target or ()) <= 1),
        ("Bias", "bias", figure),
        ("Coverage", "interval_coverage", percent),
    ]
    mean = Scores(**{score: mean_of(sites, score) for _, score, _ in scores})  # type: ignore[arg-type]
    columns = {"Rows": [*(f"{own.rows:,}" for own in sites.values()), ""]}
    columns |= _columns({**sites, "": mean}, scores)
    if any(known(sites, "unknown_class_rows")):
        columns["Of an unknown class"] = [*(figure(own.unknown_class_rows) for own in sites.values()), ""]
    if linear:
        values = [getattr(linear.get(site), name, None) for site in sites]
        columns[f"Linear {label}"] = list(map(decimals, [*values, mean_of(linear, name)]))
    title += f", with risks by {first.horizon:,.12g}" if first.horizon else ""
    rows = list(zip([*sites, "Mean of the sites"], *columns.values(), strict=True))
    if noun != "Site":
        return Listing(title, rows[:-1], (noun, *columns))
    return Listing(f"{title} (each site counts once in the mean)", rows, (noun, *columns))


def left_out_together(groups: list[list[str]] | None) -> str:
    if not groups:
        return ""
    return (
        f"The sites were left out in {len(groups)} groups, each as a whole: {'; '.join(map(some, groups))}."
    )


def across_sites(sites: Sites) -> Listing:
    rows = [
        (_NAMES[name], decimals(own.mean), _range(own.low, own.high), _range(own.new_low, own.new_high))
        for name, own in across(sites.values()).items()
    ]
    header = ("", "Mean", "95% interval", "At a new site, 95%")
    return Listing("Over the sites, with random effects", rows, header)


def evaluated_by_site(sites: Sites) -> list[Listing]:
    """The scores, and then those that depend on the threshold, if one serves."""
    tables = [by_site("By site", sites), across_sites(sites)]
    if (threshold := next(iter(sites.values())).threshold) is not None:
        rows = [
            (site, *(percent(getattr(own, rate)) for rate in _RATES), decimals(own.net_benefit))
            for site, own in sites.items()
        ]
        header = ("Site", "Sensitivity", "Specificity", "PPV", "NPV", "Net benefit")
        tables.append(Listing(f"By site, at a threshold of {figure(threshold)}", rows, header))
    return tables


def compared(evaluation: Evaluation) -> list[Listing]:
    """The subgroups, and the existing score."""
    by, groups = evaluation.by, evaluation.by_group
    tables = [by_site(f"By {by}", groups, noun=f"{by} =")] if groups else []
    if found := evaluation.against:
        show = figure if found.score == "rmse" else decimals
        interval = f" ({show(found.low)} to {show(found.high)})" * (found.low is not None)
        row = (_NAMES[found.score], show(found.model), show(found.other), show(found.difference) + interval)
        header = ("", "This model", found.column, "Difference" + " (95% interval)" * bool(interval))
        title = f"Against {found.column}, on the {counted(found.rows, 'row')} that have it"
        tables.append(Listing(title, [row], header))
    return tables
