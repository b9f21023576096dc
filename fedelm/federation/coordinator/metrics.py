"""The scores that the totals give."""

from collections.abc import Iterable

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.messages import SCORE_EDGES, Score, ScoreSums
from fedelm.model.network import Model
from fedelm.model.summary import Metrics, TargetMetrics

AUC_DOUBT = 5e-4
"""The bins are split until the order of the rows within them could move an AUC by no more than this."""
REFINEMENTS, NEW_EDGES = 5, 1024
"""Rows whose scores are equal never part, so the splitting needs an end."""


def scored(federation: Federation, model: Model, holdout: float | None) -> Metrics:
    """On the rows that this share holds back, or on all."""
    sums, edges = federation.total(Score(model, holdout)), np.tile(SCORE_EDGES, (model.schema.outputs, 1))
    for _ in range(REFINEMENTS):
        doubts = list(map(_doubts, sums.histograms))
        if all(doubt.sum() <= AUC_DOUBT for doubt in doubts):
            break
        edges = np.array(list(map(_finer, edges, doubts)))
        sums = federation.total(Score(model, holdout, edges))
    return metrics(sums, model)


def _doubts(histogram: Array) -> Array:
    """For each bin, how far the order of its rows could move the AUC."""
    negative, positive = histogram
    return np.asarray(negative * positive / (2 * negative.sum() * positive.sum() or 1))


def _finer(edges: Array, doubts: Array) -> Array:
    """More edges, in the bins that leave most doubt. Steps are even near zero, and in proportion far from it."""
    places = np.arcsinh(np.concatenate([[-1e18], edges, [1e18]]))
    shares = np.append(0, np.cumsum(np.sqrt(doubts))) / (np.sqrt(doubts).sum() or 1)
    return np.sort(
        np.append(edges, np.sinh(np.interp((np.arange(NEW_EDGES) + 0.5) / NEW_EDGES, shares, places)))
    )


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
            deviance=2 * float(sums.log_loss[0]) / rows if sums.log_loss.size else None,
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
