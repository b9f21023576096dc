"""Scores from sums: what a site adds up over its rows, and the metrics that the totals give."""

from collections.abc import Iterable

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import ProtocolError, require
from fedelm.federation.folds import SLICES, labelled, usable
from fedelm.federation.messages import (
    AUC_BINS,
    SHARPNESS_GRID,
    Calibrate,
    LogLosses,
    Prepare,
    Score,
    ScoreSums,
)
from fedelm.federation.row_pass import row_weights
from fedelm.hidden import with_intercept
from fedelm.model import Model, choices, log_probabilities
from fedelm.optim.linear import times
from fedelm.summary import Metrics, TargetMetrics
from fedelm.tables.schema import Rows, Schema


def score_sums(request: Score, blocks: Iterable[Rows]) -> ScoreSums:
    model, schema, sums = request.model, request.model.schema, request.blank()
    for block in blocks:
        chosen = block if request.holdout is None else block[block.draw < request.holdout]
        rows, complete = chosen[usable(chosen, schema)], labelled(chosen).sum()
        sums.rows[:] += complete, len(chosen) - complete, complete - len(rows)
        scores, T = model.scores(rows), model.encoding.targets(rows)
        if schema.task == "regression":
            sums.errors[:] += np.sum([(scores - T) ** 2, T, T**2], axis=1)
            continue
        truth = rows.targets.astype(np.intp)
        np.add.at(sums.confusion, (np.arange(truth.shape[1]), truth, choices(scores, schema)), 1)
        if model.sharpness:
            sums.log_loss[:] += _surprise(scores * np.array(model.sharpness), truth, schema).sum()
        # Scores cluster between the codes -1 and +1; the arctangent gives the tails bins too.
        bins = ((np.arctan(scores) / np.pi + 0.5) * (AUC_BINS - 1)).astype(np.intp)
        np.add.at(sums.histograms, (np.arange(schema.outputs), (T > 0).astype(np.intp), bins), 1)
    return sums


def log_losses(request: Calibrate, prepared: Prepare, blocks: Iterable[Rows], holdout: float) -> LogLosses:
    encoding, folds, sums = prepared.encoding, prepared.folds, request.blank()
    schema = encoding.schema
    shape = (request.layer.neurons + prepared.intercept, len(folds.trains), schema.outputs)
    if (request.Z.shape, request.targets) != (shape, len(schema.targets)) or schema.task == "regression":
        raise ProtocolError("The weights to calibrate do not fit this run.")
    for block in blocks:
        rows = block[folds.part_of(block.draw, holdout) < SLICES]
        H = with_intercept(request.layer(encoding.features(rows)), prepared.intercept)
        scores = times(H, request.Z)[np.arange(len(rows)), folds.judged[folds.part_of(rows.draw, holdout)]]
        truth, weights = rows.targets.astype(np.intp), row_weights(prepared, rows)
        sums.by_sharpness[:] += [
            weights @ _surprise(scores * value, truth, schema) for value in SHARPNESS_GRID
        ]
    return sums


def _surprise(log_odds: Array, truth: Indices, schema: Schema) -> Array:
    """Minus the log probability of the true class, rows x targets."""
    return -np.take_along_axis(log_probabilities(log_odds, schema), truth[:, :, None], axis=2)[:, :, 0]


def metrics(sums: ScoreSums, model: Model) -> Metrics:
    rows, skipped, unknown = map(int, sums.rows)
    schema = model.schema
    require(rows, f"No row has a value for {', '.join(schema.targets)}, so there is nothing to score.")
    if schema.task == "regression":
        targets = tuple(map(_regression, schema.targets, sums.errors.T / rows, model.encoding.target_spreads))
        return Metrics(
            rows=rows,
            skipped_rows=skipped,
            rmse=_mean(target.rmse for target in targets),
            r2=_mean(target.r2 for target in targets),
            arrmse=_mean(target.rrmse for target in targets),
            by_target=targets,
        )
    single, aucs = schema.task == "classification", list(map(_auc, sums.histograms))
    labels = tuple(
        TargetMetrics(
            name=name, accuracy=float(counts.trace() / rows), balanced_accuracy=_recall(counts), auc=auc
        )
        for name, counts, auc in zip(schema.targets, sums.confusion, aucs, strict=False)
    )
    scored = (rows - unknown) * len(labels)
    return Metrics(
        rows=rows,
        skipped_rows=skipped,
        accuracy=_mean(label.accuracy for label in labels),
        balanced_accuracy=_mean(label.balanced_accuracy for label in labels),
        auc=_mean(aucs),
        log_loss=float(sums.log_loss[0] / scored) if model.sharpness and scored else None,
        classes=schema.classes if single else None,
        confusion=tuple(map(tuple, sums.confusion[0].astype(int).tolist())) if single else None,
        unknown_class_rows=unknown if single else None,
        by_target=None if single else labels,
    )


def _regression(name: str, means: Array, spread: float) -> TargetMetrics:
    error, mean, square = means.tolist()
    variance, rmse = square - mean**2, spread * error**0.5
    if variance <= 1e-12 * square:
        return TargetMetrics(name=name, rmse=rmse)
    return TargetMetrics(name=name, rmse=rmse, r2=1 - error / variance, rrmse=(error / variance) ** 0.5)


def _recall(confusion: Array) -> float | None:
    """The mean recall of the classes that occur."""
    return _mean(row[k] / row.sum() for k, row in enumerate(confusion) if row.any())


def _auc(histogram: Array) -> float | None:
    """The chance that a positive row outscores a negative one; rows in the same bin count half."""
    negative, positive = histogram
    pairs = negative.sum() * positive.sum()
    return float(positive @ (np.cumsum(negative) - negative / 2) / pairs) if pairs else None


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
