"""A model as tables of plain text, which the terminal and the report both lay out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedelm.features.encoding import Input, feature_names
from fedelm.layers import LAYERS
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation, Summary
from fedelm.tables.names import listing
from fedelm.tables.schema import Feature, Schema
from fedelm_cli.text import counted, figure, guarantee_of, percent, size, some, task_of

INDENT = "  "
"""Begins the name of a row that belongs to the one above."""


@dataclass(frozen=True)
class Listing:
    """One without rows is not shown."""

    title: str
    rows: Sequence[tuple[str, ...]]
    """The first cell of a row names it."""
    header: tuple[str, ...] = ()
    numeric: bool = True
    """Whether the other cells are figures, to be aligned on the right."""
    shades: list[list[float]] | None = None
    """For a heat map, a value from 0 to 1 for each figure."""

    def __bool__(self) -> bool:
        return bool(self.rows)


_UNITS = {
    "rows": "on single rows, taken as independent",
    "groups": "on whole groups by {}",
    "twins": "on whole sets of twins, rows that agree in {} far beyond chance",
    "cells": "on whole cells of a table of counts",
    "time": "on the latest rows and blocks of time, by {}",
}


def overview(model: Model, rows: bool = True) -> Listing:
    summary, update = model.summary, model.summary.update
    forgetting = update and update.options.forget < 1 and f", forgetting by {update.options.forget:g}"
    facts = [
        ("Fingerprint", model.fingerprint),
        ("Task", task_of(model.schema)),
        *(("Derived", each.written) for each in model.schema.options.derive),
        ("Sites", f"{len(summary.site_names)} ({some(summary.site_names)})"),
        ("Rows", rows_of(model) if rows else ""),
        ("Events", f"{summary.events:,} in training" if summary.events else ""),
        ("Validated", validation_of(model) if summary.held_out else ""),
        ("Neurons", _neurons(model) if summary.coefficients is None else ""),
        *_solved(model),
        ("Sent", sent_by(model)),
        ("Stream", f"update {update.number:,}{forgetting or ''}" if update and update.number else ""),
    ]
    return Listing("Model", [(name, text) for name, text in facts if text], numeric=False)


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


def _solved(model: Model) -> list[tuple[str, str]]:
    summary, options = model.summary, model.summary.options
    kind, exchanges = LAYERS[options.layer], counted(summary.rounds, "exchange")
    if summary.privacy:
        return [("Privacy", guarantee_of(summary.privacy)), ("Run", exchanges)]
    if origin := summary.origin:
        return [("Own model", f"It is {origin}"), ("Shared model", f"fingerprint {origin.shared}")]
    settings = {"scale": summary.scale} if kind.scaled else {}
    settings |= {"C": summary.C, "lambda1": summary.lambda1, "lambda2": options.lambda2}
    shown = [
        f"{name} {value:.4g}{' (tuned)' * (getattr(options, name) is None)}"
        for name, value in settings.items()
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


def where_to_use(model: Model, out: Path) -> Listing:
    rows = [(site, path) for site, path in (model.summary.own_models or {}).items() if path]
    others = ("Every other site", f"{out}; `fedelm adapt` fits it to a new one")
    return Listing("Which model to use where", rows and [*rows, others], numeric=False)


def columns(model: Model, figures: bool = True) -> Listing:
    schema, options = model.schema, model.schema.options
    positive = f"1 for {some(options.positive)}, otherwise 0" if options.positive else some(schema.classes)
    treated = [(name, "target", [positive]) for name in schema.targets]
    inputs: dict[str, list[Input]] = {item.name: [] for item in schema.features}
    for name, each in zip(feature_names(schema, model.encoding.inputs), model.encoding.inputs, strict=True):
        inputs[name].append(each)
    centre = "median" if LAYERS[model.summary.options.layer].grows and not model.summary.privacy else "mean"
    exposure = None if model.encoding.exposure is None else schema.numbers[model.encoding.exposure]
    treated += [
        (item.name, "exposure", ["multiplies the predicted count"])
        if item.name == exposure
        else (item.name, item.kind, _treatment(item, inputs[item.name], centre, figures))
        for item in schema.features
    ]
    rows = [
        (name, role, "; ".join(filter(None, [*notes, _codes(name, schema)]))) for name, role, notes in treated
    ]
    rows += [(item.name, "left out", item.reason) for item in schema.left_out]
    if options.duration:
        rows.insert(1, (options.duration, "duration", "the time to the event, or to the end of follow-up"))
    if options.weight and options.weight not in (row[0] for row in rows):
        rows.append((options.weight, "weight", "multiplies the row's loss"))
    title = "Columns, from noisy counts" if model.summary.privacy and figures else "Columns"
    return Listing(title, rows, ("Column", "Used as", "Treatment"), numeric=False)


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
    codes = schema.options.field(column).missing
    return f"read as missing: {some(codes)}" if codes else ""
