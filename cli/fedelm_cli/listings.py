"""A model and its scores as tables of plain text, which the terminal and the report both lay out."""

from dataclasses import dataclass

from fedelm.features.encoding import Encoding, Input, feature_names
from fedelm.model.network import Model
from fedelm.model.summary import Metrics, Update
from fedelm.tables.schema import Feature, Schema
from fedelm_cli.text import counted, figure, percent, size, some, task_of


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


def overview(model: Model) -> Listing:
    summary, options, rows = model.summary, model.summary.options, model.summary.rows
    settings = {
        "scale": summary.scale,
        "C": summary.C,
        "lambda1": summary.lambda1,
        "lambda2": options.lambda2,
    }
    shown = [
        f"{name} {value:.4g}{' (tuned)' * (getattr(options, name) is None)}"
        for name, value in settings.items()
        if name != "scale" or options.layer == "random"
    ]
    counts = {"for training": rows.training, "held out": rows.holdout, "skipped": rows.skipped}
    norm = ",".join(map(str, options.norm))
    return Listing(
        "Model",
        [
            ("Task", task_of(model.schema)),
            ("Sites", f"{len(summary.site_names)} ({some(summary.site_names)})"),
            ("Rows", ", ".join(f"{count:,} {use}" for use, count in counts.items() if count)),
            ("Neurons", _neurons(model)),
            ("Problem", f"{options.loss} loss, norm {norm}, {', '.join(shown)}"),
            ("Objective", f"{summary.objective:.8g}"),
            ("Gap", gap_of(model)),
            ("Run", f"{counted(summary.rounds, 'exchange')} in {summary.seconds:.1f} s"),
            ("Sent", sent_by(model)),
            *_stream(summary.update),
        ],
    )


def _neurons(model: Model) -> str:
    options, dense = model.summary.options, len(model.layer.biases)
    kinds = f"{counted(model.neurons_kept - dense, 'rule')} and {dense:,} dense ({options.activation})"
    return {
        "random": f"{model.neurons_kept:,} kept of {options.neurons:,} ({options.activation})",
        "linear": f"{model.neurons_kept:,}, each one input of a linear model",
        "grown": f"{model.neurons_kept:,} grown: {kinds}",
    }[options.layer]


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
    return (
        f"{size(model.summary.bytes_per_site)} per site, {'masked' if model.summary.masked else 'not masked'}"
    )


def scores(metrics: Metrics, rows_are: str, widest_matrix: int) -> list[Listing]:
    """The overall scores, and then those by class or by target. `rows_are` is a noun, such as "row"."""
    overall = [
        ("Accuracy", metrics.accuracy, percent),
        ("Balanced accuracy", metrics.balanced_accuracy, percent),
        ("AUC", metrics.auc, figure),
        ("Log loss", metrics.log_loss, figure),
        # A mean of errors in several targets' units says little.
        ("RMSE", metrics.rmse if len(metrics.by_target or ()) == 1 else None, figure),
        ("R2", metrics.r2, figure),
        ("Poisson deviance", metrics.deviance, figure),
        ("aRRMSE", metrics.arrmse, figure),
        ("Rows skipped for a missing target", metrics.skipped_rows or None, figure),
        ("Rows of an unknown class, counted wrong", metrics.unknown_class_rows or None, figure),
    ]
    rows: list[tuple[str, ...]] = [(name, show(value)) for name, value, show in overall if value is not None]
    listings = [Listing(f"Scores on {counted(metrics.rows, rows_are)}", rows, numeric=True)]
    if metrics.classes and metrics.confusion:
        by_class = _confusion if len(metrics.classes) <= widest_matrix else _recalls
        listings.append(by_class(metrics.classes, metrics.confusion))
    if metrics.by_target and len(metrics.by_target) > 1:
        listings.append(_by_target(metrics))
    return listings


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


def _by_target(metrics: Metrics) -> Listing:
    targets = metrics.by_target or ()
    rows: list[tuple[str, ...]]
    if metrics.rmse is None:
        rows = [(t.name, percent(t.accuracy), percent(t.balanced_accuracy), figure(t.auc)) for t in targets]
        return Listing("By label", rows, ("Label", "Accuracy", "Balanced accuracy", "AUC"), numeric=True)
    rows = [(t.name, figure(t.rmse), figure(t.r2), figure(t.rrmse)) for t in targets]
    return Listing("Errors by target", rows, ("Target", "RMSE", "R2", "Relative RMSE"), numeric=True)


def columns(model: Model) -> Listing:
    schema, options = model.schema, model.schema.options
    positive = f"1 for {some(options.positive)}, otherwise 0" if options.positive else some(schema.classes)
    treated = [(name, "target", [positive]) for name in schema.targets]
    inputs, centre = (
        _inputs_by_feature(model.encoding),
        "median" if model.summary.options.layer == "grown" else "mean",
    )
    exposure = None if model.encoding.exposure is None else schema.numbers[model.encoding.exposure]
    treated += [
        (item.name, "exposure", ["multiplies the predicted count"])
        if item.name == exposure
        else (item.name, item.kind, _treatment(item, inputs[item.name], centre))
        for item in schema.features
    ]
    rows: list[tuple[str, ...]] = [
        (name, role, "; ".join(filter(None, [*notes, _codes(name, schema)]))) for name, role, notes in treated
    ]
    rows += [(item.name, "left out", item.reason) for item in schema.left_out]
    if options.weight and options.weight not in (row[0] for row in rows):
        rows.append((options.weight, "weight", "multiplies the row's loss"))
    return Listing("Columns", rows, ("Column", "Used as", "Treatment"))


def _inputs_by_feature(encoding: Encoding) -> dict[str, list[Input]]:
    schema = encoding.schema
    inputs: dict[str, list[Input]] = {item.name: [] for item in schema.features}
    for name, item in zip(feature_names(schema, encoding.inputs), encoding.inputs, strict=True):
        inputs[name].append(item)
    return inputs


def _treatment(feature: Feature, inputs: list[Input], centre: str) -> list[str]:
    if not inputs:
        return ["constant in training, or all but so, and without effect"]
    values = [item for item in inputs if not item.role.endswith("missing")]
    gaps = [item.mean for item in inputs if item.role.endswith("missing")]
    if feature.kind == "category":
        note = f"{counted(len(feature.levels), 'level')}: {some(feature.levels)}"
    elif feature.parts:
        note = f"calendar features: {', '.join(dict.fromkeys(part.split()[0] for part in feature.parts))}"
    else:
        note = (
            f"{centre} {figure(values[0].mean)}, spread {figure(values[0].spread)}" if values else "one value"
        )
    return [
        note,
        f"{percent(gaps[0])} missing, filled with the {centre if values and values[0].of_numbers else 'mean'} and flagged"
        if gaps
        else "",
    ]


def _codes(column: str, schema: Schema) -> str:
    codes = schema.options.missing_codes(column)
    return f"read as missing: {some(codes)}" if codes else ""
