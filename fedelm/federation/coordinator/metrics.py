"""The scores that the totals give."""

from collections.abc import Iterable

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.federation.protocol.messages import ScoreSums
from fedelm.model.network import Model
from fedelm.model.summary import Metrics, TargetMetrics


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
