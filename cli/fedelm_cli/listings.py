"""A model and its scores as tables of plain text, which the terminal and the report both lay out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fedelm.features.encoding import Encoding, Input, feature_names
from fedelm.layers import LAYERS
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.private import Interval
from fedelm.model.summary import INTERVAL, Evaluation, Metrics, Scores, Summary, TargetMetrics, Update
from fedelm.tables.names import listing
from fedelm.tables.schema import Feature, Schema
from fedelm_cli.guarantees import NOISE, guarantee_of
from fedelm_cli.text import counted, decimals, figure, percent, size, some, task_of

INDENT = "  "
"""Begins the name of a row that belongs to the one above."""
_RATES = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}


@dataclass(frozen=True)
class Listing:
    title: str
    rows: list[tuple[str, ...]]
    """The first cell of a row names it."""
    header: tuple[str, ...] = ()
    numeric: bool = False
    """Whether the other cells are figures, to be aligned on the right."""
    shades: list[list[float]] | None = None
    """For a heat map, a value from 0 to 1 for each figure."""


_UNITS = {
    "rows": "on single rows, taken as independent",
    "groups": "on whole groups by {}",
    "twins": "on whole sets of twins, rows that agree in {} far beyond chance",
    "cells": "on whole cells of a table of counts",
    "time": "on the latest rows and blocks of time, by {}",
}


def overview(model: Model) -> Listing:
    summary = model.summary
    return Listing(
        "Model",
        [
            ("Fingerprint", model.fingerprint),
            ("Task", task_of(model.schema)),
            *(("Derived", each.written) for each in model.schema.options.derive),
            ("Sites", f"{len(summary.site_names)} ({some(summary.site_names)})"),
            ("Rows", rows_of(model)),
            *([("Events", f"{summary.events:,} in training")] if summary.events else []),
            *([("Validated", validation_of(model))] if summary.held_out else []),
            *[("Neurons", _neurons(model))] * (summary.coefficients is None),
            *_solved(model),
            ("Sent", sent_by(model)),
            *_stream(summary.update),
        ],
    )


def validation_of(model: Model) -> str:
    """What the holdout and the folds were made of."""
    found = model.summary.held_out
    texts = (
        _UNITS[each.unit].format(listing(each.columns) if each.columns else "columns that are not described")
        + f", at {counted(each.sites, 'site')}" * (len(found) > 1)
        for each in found
    )
    inferred = model.schema.split == "units" and not model.schema.options.group
    hint = "; --independent-rows infers none" * (inferred and model.summary.validated_by != "rows")
    return "; ".join(texts) + hint


def _solved(model: Model) -> list[tuple[str, ...]]:
    summary, options = model.summary, model.summary.options
    kind, exchanges = LAYERS[options.layer], counted(summary.rounds, "exchange")
    if summary.privacy:
        return [("Privacy", guarantee_of(summary.privacy)), ("Run", exchanges)]
    if origin := summary.origin:
        return [("Own model", f"It is {origin}"), ("Shared model", f"fingerprint {origin.shared}")]
    settings = {
        "scale": summary.scale,
        "C": summary.C,
        "lambda1": summary.lambda1,
        "lambda2": options.lambda2,
    }
    shown = [
        f"{name} {value:.4g}{' (tuned)' * (getattr(options, name) is None)}"
        for name, value in settings.items()
        if name != "scale" or kind.scaled
    ]
    plain = kind.has_coefficients and not (summary.lambda1 or options.lambda2)
    penalty = "no penalty" if plain else f"norm {','.join(map(str, options.norm))}, {', '.join(shown)}"
    return [
        ("Problem", f"{options.loss} loss, {penalty}"),
        *[("Objective", f"{summary.objective:.8g}"), ("Gap", gap_of(model))] * (not kind.has_coefficients),
        ("Run", f"{exchanges} in {summary.seconds:.1f} s"),
    ]


def rows_of(model: Model, unused: bool = True) -> str:
    rows, excluded = model.summary.rows, sum(step.rows or 0 for step in model.summary.exclusions)
    if privacy := model.summary.privacy:
        return f"about {rows.training:,}{' groups' * bool(privacy.unit)}, counted with noise"
    counts = {
        "for training": rows.training,
        "held out": rows.holdout,
        "skipped": rows.skipped * unused,
        "excluded": excluded * unused,
    }
    return ", ".join(f"{count:,} {use}" for use, count in counts.items() if count)


def _neurons(model: Model) -> str:
    if model.summary.privacy:
        return f"{model.neurons_kept:,}, each a ramp or a level of one column"
    return LAYERS[model.summary.options.layer].describe(model.layer, model.summary.options)


def _stream(update: Update | None) -> list[tuple[str, ...]]:
    if not (update and update.number):
        return []
    forget = update.options.forget
    return [("Stream", f"update {update.number:,}" + f", forgetting by {forget:g}" * (forget < 1))]


def gap_of(model: Model) -> str:
    summary = model.summary
    if summary.gap is None:
        return "none: plain least squares is solved directly"
    short = "" if summary.converged else f", short of {summary.options.solver.tol:g}"
    return f"{summary.gap:.1e}{short} (bounds the objective's excess over the pooled optimum)"


def sent_by(model: Model) -> str:
    summary = model.summary
    if summary.origin:
        return "nothing: this model was fitted at its site"
    masked = "masked" + " except for the figures by site" * shows_sites(summary)
    return f"{size(summary.bytes_per_site)} per site, {masked if summary.masked else 'not masked'}"


def shows_sites(run: Summary | Evaluation) -> bool:
    return "Alone" in dict(run.bytes_by_request)


def where_to_use(model: Model, out: Path) -> list[Listing]:
    paths = model.summary.own_models or {}
    rows: list[tuple[str, ...]] = [(site, path) for site, path in paths.items() if path]
    others = ("Every other site", f"{out}; `fedelm adapt` fits it to a new one")
    return [Listing("Which model to use where", [*rows, others])] if rows else []


def scores(
    metrics: Metrics,
    rows_are: str,
    widest_matrix: int,
    linear: Metrics | None = None,
) -> list[Listing]:
    """The overall scores, and then those by class or by target. `rows_are` is a noun, such as "row"."""
    own, others = _overall(metrics), [_overall(linear)] if linear else []
    rows = [(name, text, *(other.get(name, "") for other in others)) for name, text in own.items()]
    header: tuple[str, ...] = ("", "This model", "Ordinary regression") if linear else ()
    about, ends = "about " * (metrics.intervals is not None), metrics.intervals
    if ends:
        low, high = (_overall(replace(metrics, **_end(ends, side))) for side in (0, 1))
        rows = [
            (name, text, f"{low[name]} to {high[name]}" * (low[name] != high[name]))
            for name, text in own.items()
        ]
        header = ("", "Score", NOISE)
    title = f"Scores on {about}{counted(metrics.rows, rows_are)}"
    title += f", by their weights ({figure(metrics.weight)} in all)" if metrics.weight else ""
    listings = [Listing(title, rows or [("None", "")], header, numeric=True)]
    if metrics.classes and metrics.confusion:
        by_class = _confusion if len(metrics.classes) <= widest_matrix else _recalls
        listing = by_class(metrics.classes, metrics.confusion)
        rounded = f", rounded like its rates to hide counts under {FEWEST}" * metrics.blurred
        listings.append(replace(listing, title=listing.title + rounded))
    if metrics.by_target and len(metrics.by_target) > 1:
        listings.append(_by_output(metrics.by_target, "Label" if metrics.rmse is None else "Target"))
    if metrics.by_class and len(metrics.by_class) <= widest_matrix:
        listings.append(_by_output(metrics.by_class, "Class"))
    return listings


def _end(intervals: dict[str, Interval], side: int) -> dict[str, Any]:
    return {name: ends[side] for name, ends in intervals.items()}


def _overall(metrics: Metrics) -> dict[str, str]:
    def ranged(label: str, name: str) -> tuple[str, Any, Callable[[Any], str]]:
        return label, getattr(metrics, name), lambda _: with_interval(metrics, name)

    interval = f"{decimals(metrics.auc_low)} to {decimals(metrics.auc_high)}"
    overall: list[tuple[str, Any, Callable[[Any], str]]] = [
        ranged("C-index (95% interval)", "c_index"),
        ("For the risk by the time", metrics.horizon, "{:,.12g}".format),
        ("Accuracy", metrics.accuracy, percent),
        ("Balanced accuracy", metrics.balanced_accuracy, percent),
        ("AUC", metrics.auc, figure),
        (f"{INDENT}95% interval", metrics.auc_low, lambda _: interval),
        ("Log loss", metrics.log_loss, figure),
        ("Brier score", metrics.brier, figure),
        ranged("Calibration slope (1 is ideal)", "calibration_slope"),
        ranged("Calibration intercept (0 is ideal)", "calibration_intercept"),
        ranged("Observed over expected (1 is ideal)", "observed_over_expected"),
        ("Threshold", metrics.threshold, figure),
        *(
            (INDENT * bool(metrics.threshold) + label, getattr(metrics, name), percent)
            for name, label in _RATES.items()
        ),
        (f"{INDENT}Net benefit", metrics.net_benefit, figure),
        # A mean of errors in several targets' units says little.
        ("RMSE", metrics.rmse if len(metrics.by_target or ()) == 1 else None, figure),
        ("R2", metrics.r2, figure),
        ("Poisson deviance", metrics.deviance, figure),
        ("aRRMSE", metrics.arrmse, figure),
        ("Bias (predicted less true)", metrics.bias, figure),
        (f"Coverage of the {INTERVAL:.0%} interval", metrics.interval_coverage, percent),
        ("Rows skipped for a missing target", metrics.skipped_rows or None, figure),
        ("Rows of an unknown class, counted wrong", metrics.unknown_class_rows or None, figure),
    ]
    return {name: show(value) for name, value, show in overall if value is not None}


def with_interval(scores: Scores, name: str) -> str:
    value, low, high = (getattr(scores, name + end) for end in ("", "_low", "_high"))
    return decimals(value) + f" ({decimals(low)} to {decimals(high)})" * (low is not None)


def auc_of(scores: Scores) -> str:
    return with_interval(scores, "auc")


def _confusion(classes: tuple[str, ...], counts: tuple[tuple[int, ...], ...]) -> Listing:
    return Listing(
        "Confusion matrix (true class down, predicted class across)",
        [(label, *(f"{count:,}" for count in row)) for label, row in zip(classes, counts, strict=True)],
        header=("", *classes),
        numeric=True,
        shades=[[count / max(sum(row), 1) for count in row] for row in counts],
    )


def _recalls(classes: tuple[str, ...], counts: tuple[tuple[int, ...], ...]) -> Listing:
    rows: list[tuple[str, ...]] = [
        (label, f"{sum(row):,}", percent(row[k] / sum(row) if any(row) else None))
        for k, (label, row) in enumerate(zip(classes, counts, strict=True))
    ]
    return Listing("By class", rows, ("Class", "Rows", "Recall"), numeric=True)


def _by_output(outputs: tuple[TargetMetrics, ...], noun: str) -> Listing:
    columns: dict[str, Callable[[TargetMetrics], str]] = {
        "RMSE": lambda own: figure(own.rmse),
        "R2": lambda own: figure(own.r2),
        "Relative RMSE": lambda own: figure(own.rrmse),
        "Bias": lambda own: figure(own.bias),
        "Coverage": lambda own: percent(own.interval_coverage),
        "Accuracy": lambda own: percent(own.accuracy if noun == "Label" else None),
        "Balanced accuracy": lambda own: percent(own.balanced_accuracy if noun == "Label" else None),
        "AUC (95% interval)": auc_of,
        "Sensitivity": lambda own: percent(own.sensitivity),
        "Specificity": lambda own: percent(own.specificity),
        "Cal. slope": lambda own: decimals(own.calibration_slope),
        "Cal. intercept": lambda own: decimals(own.calibration_intercept),
    }

    def with_noise(show: Callable[[TargetMetrics], str], own: TargetMetrics) -> str:
        if not own.intervals or show is auc_of:
            return show(own)
        low, high = (show(replace(own, **_end(own.intervals, side))) for side in (0, 1))
        return show(own) + f" ({low} to {high})" * (low != high)

    texts = {name: [with_noise(show, own) for own in outputs] for name, show in columns.items()}
    cells = {name: own for name, own in texts.items() if set(own) != {"n/a"}}
    rows = list(zip((own.name for own in outputs), *cells.values(), strict=True))
    title = {"Target": "Errors by target", "Label": "By label", "Class": "Each class against the rest"}[noun]
    return Listing(title, rows, (noun, *cells), numeric=True)


def columns(model: Model, figures: bool = True) -> Listing:
    schema, options = model.schema, model.schema.options
    positive = f"1 for {some(options.positive)}, otherwise 0" if options.positive else some(schema.classes)
    treated = [(name, "target", [positive]) for name in schema.targets]
    inputs, centre = (
        _inputs_by_feature(model.encoding),
        "median" if LAYERS[model.summary.options.layer].grows and not model.summary.privacy else "mean",
    )
    exposure = None if model.encoding.exposure is None else schema.numbers[model.encoding.exposure]
    treated += [
        (item.name, "exposure", ["multiplies the predicted count"])
        if item.name == exposure
        else (item.name, item.kind, _treatment(item, inputs[item.name], centre, figures))
        for item in schema.features
    ]
    rows: list[tuple[str, ...]] = [
        (name, role, "; ".join(filter(None, [*notes, _codes(name, schema)]))) for name, role, notes in treated
    ]
    rows += [(item.name, "left out", item.reason) for item in schema.left_out]
    if options.duration:
        rows.insert(1, (options.duration, "duration", "the time to the event, or to the end of follow-up"))
    if options.weight and options.weight not in (row[0] for row in rows):
        rows.append((options.weight, "weight", "multiplies the row's loss"))
    title = "Columns, from noisy counts" if model.summary.privacy and figures else "Columns"
    return Listing(title, rows, ("Column", "Used as", "Treatment"))


def _inputs_by_feature(encoding: Encoding) -> dict[str, list[Input]]:
    schema = encoding.schema
    inputs: dict[str, list[Input]] = {item.name: [] for item in schema.features}
    for name, item in zip(feature_names(schema, encoding.inputs), encoding.inputs, strict=True):
        inputs[name].append(item)
    return inputs


def _treatment(feature: Feature, inputs: list[Input], centre: str, figures: bool) -> list[str]:
    if not inputs:
        return ["without effect: it varies in too few training rows, or in none"]
    values = [item for item in inputs if not item.role.endswith("missing")]
    gaps = [item.mean for item in inputs if item.role.endswith("missing")]
    if feature.kind == "category":
        note = f"{counted(len(feature.levels), 'level')}: {some(feature.levels)}"
    elif feature.parts:
        note = f"calendar features: {', '.join(dict.fromkeys(part.split()[0] for part in feature.parts))}"
    elif not values:
        note = "values not used: too few of them vary"
    elif figures:
        note = f"{centre} {figure(values[0].mean)}, spread {figure(values[0].spread)}"
    else:
        note = "as it is" if (values[0].centre, values[0].spread) == (0, 1) else "centred and scaled"
    filler = centre if values and values[0].of_numbers else "mean"
    share = f"{percent(gaps[0])} missing," if gaps and figures else "gaps"
    return [note, f"{share} filled with the {filler} and flagged" if any(gaps) else ""]


def _codes(column: str, schema: Schema) -> str:
    codes = schema.options.missing_codes(column)
    return f"read as missing: {some(codes)}" if codes else ""
