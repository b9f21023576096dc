"""The scores that the totals give."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import appraisal
from fedelm.federation.coordinator.study.appraisal import MOST_CURVES
from fedelm.federation.protocol.scoring import SCORE_EDGES, Score, ScoreSums
from fedelm.federation.protocol.study import Appraise
from fedelm.model.network import Model
from fedelm.model.summary import Curves, Metrics, Scores, TargetMetrics

AUC_DOUBT = 5e-4
"""The bins are split until the order of the rows within them could move an AUC by no more than this."""
REFINEMENTS, NEW_EDGES = 5, 1024
"""Rows whose scores are equal never part, so the splitting needs an end."""
NORMAL_95 = 1.959963984540054
ROC_POINTS = 120
_AVERAGED = ("accuracy", "balanced_accuracy", "auc", "brier", "rmse", "r2", "interval_coverage")
"""The scores whose mean over several outputs says something."""


class NothingToScoreError(InputError):
    pass


def scored(
    federation: Federation,
    model: Model,
    holdout: float | None,
    threshold: float | None = None,
    *,
    appraised: bool = True,
) -> Metrics:
    """On the rows that this share holds back, or on all. A threshold replaces the model's own decision.

    Unless they are `appraised`, the figures on calibration and bias are left out, and so are their passes.
    """
    schema, (sums, edges) = model.schema, _finely(federation, Score(model, holdout))
    appraised = threshold is not None or (appraised and not federation.refusal(Appraise))
    if sums.rows[0] == sums.rows[2] or not appraised:
        return metrics(sums, model)
    if schema.task == "regression":
        found, curves = appraisal.of_values(federation, model, holdout, sums)
        return replace(metrics(sums, model, found), curves=tuple(curves))
    if not model.sharpness:
        return metrics(sums, model)
    risks = sums
    if len(schema.targets) < schema.outputs <= MOST_CURVES and not model.ranks_by_probability:
        risks, edges = _finely(federation, Score(model, holdout, by_probability=True))
    found, more = appraisal.of_probabilities(federation, model, holdout, risks.histograms, edges, threshold)
    if threshold is not None:
        called = more.reached[:, :, -1]
        sums = replace(sums, confusion=np.stack([sums.confusion.sum(axis=2) - called, called], axis=2))
    result = metrics(sums, model, found, threshold)
    drawn = (appraisal.with_appraisal(each, more, at) for at, each in enumerate(result.curves))
    return replace(result, curves=tuple(drawn))


def _finely(federation: Federation, request: Score) -> tuple[ScoreSums, Array]:
    """The sums, and the edges of their histograms."""
    sums, edges = federation.total(request), np.tile(SCORE_EDGES, (request.model.schema.outputs, 1))
    for _ in range(REFINEMENTS):
        doubts = list(map(_doubts, sums.histograms))
        if all(doubt.sum() <= AUC_DOUBT for doubt in doubts):
            break
        edges = np.array(list(map(_finer, edges, doubts)))
        sums = federation.total(replace(request, edges=edges))
    return sums, edges


def check_threshold(model: Model, threshold: float | None) -> None:
    if threshold is not None:
        schema = model.schema
        require(0 < threshold < 1, "--threshold is a probability above 0 and below 1, like 0.2.")
        require(
            schema.task != "regression" and schema.outputs == len(schema.targets),
            "--threshold is for two classes, or for labels of 0 and 1: leave it out.",
        )
        require(model.sharpness, "--threshold needs probabilities: train again, with calibration on.")


def _doubts(histogram: Array) -> Array:
    """For each bin, how far the order of its rows could move the AUC."""
    negative, positive = histogram
    return np.asarray(negative * positive / (2 * negative.sum() * positive.sum() or 1))


def _finer(edges: Array, doubts: Array) -> Array:
    """More edges, in the bins that leave most doubt. Steps are even near zero, and grow far from it."""
    places = np.arcsinh(np.concatenate([[-1e18], edges, [1e18]]))
    shares = np.append(0, np.cumsum(np.sqrt(doubts))) / (np.sqrt(doubts).sum() or 1)
    return np.sort(
        np.append(edges, np.sinh(np.interp((np.arange(NEW_EDGES) + 0.5) / NEW_EDGES, shares, places)))
    )


def metrics(
    sums: ScoreSums, model: Model, found: appraisal.Found | None = None, threshold: float | None = None
) -> Metrics:
    rows, skipped, unknown = map(int, sums.rows)
    schema = model.schema
    if not rows:
        raise NothingToScoreError(
            f"No row has a value for {', '.join(schema.targets)}, so there is nothing to score."
        )
    if schema.task == "regression":
        each = list(map(_regression, schema.targets, sums.errors.T / rows, model.encoding.target_spreads))
    else:
        each = _classification(sums, model, threshold)
    outputs = tuple(replace(own, **more) for own, more in zip(each, found or [{}] * len(each), strict=True))
    names = [field.name for field in fields(Scores)] if len(outputs) == 1 else _AVERAGED
    overall: dict[str, Any] = {name: _mean(getattr(own, name) for own in outputs) for name in names}
    result = Metrics(rows=rows, skipped_rows=skipped, **overall)
    if schema.task == "regression":
        return replace(
            result,
            arrmse=_mean(target.rrmse for target in outputs),
            deviance=2 * float(sums.log_loss[0]) / rows if sums.log_loss.size else None,
            by_target=outputs,
        )
    scored = (rows - unknown) * len(schema.targets)
    result = replace(
        result,
        # The error of a mean is at most the mean of the errors.
        **_interval(result.auc, _mean(map(auc_error, sums.histograms))),
        log_loss=float(sums.log_loss[0] / scored) if model.sharpness and scored else None,
        curves=tuple(map(_curves, outputs, sums.histograms)) if len(outputs) <= MOST_CURVES else (),
    )
    if schema.task == "multilabel":
        return replace(result, by_target=outputs)
    several, counts = len(outputs) > 1, sums.confusion[0]
    return replace(
        result,
        accuracy=float(counts.trace() / rows),
        balanced_accuracy=_recall(counts),
        brier=result.brier and result.brier * len(outputs),
        classes=schema.classes,
        confusion=tuple(map(tuple, counts.astype(int).tolist())),
        unknown_class_rows=unknown,
        by_class=outputs if several else None,
    )


def _classification(sums: ScoreSums, model: Model, threshold: float | None) -> list[TargetMetrics]:
    """Each label, or each class against the rest."""
    schema, tables, thresholds = model.schema, sums.confusion, [threshold] * model.schema.outputs
    if schema.outputs > len(schema.targets):
        right, true, called = tables[0].diagonal(), tables[0].sum(axis=1), tables[0].sum(axis=0)
        cells = [true.sum() - true - called + right, called - right, true - right, right]
        tables = np.transpose(cells).reshape(-1, 2, 2)
    elif threshold is None and model.sharpness:
        thresholds = model.probabilities(np.zeros((1, schema.outputs)))[0, -schema.outputs :].tolist()
    results = []
    for name, table, histogram, cut in zip(
        schema.classes[-schema.outputs :] or schema.targets, tables, sums.histograms, thresholds, strict=True
    ):
        (tn, fp), (fn, tp) = table.tolist()
        rows, auc = tn + fp + fn + tp, _auc(histogram)
        benefit = appraisal.net_benefit(tp / rows, fp / rows, cut) if rows and cut and cut < 1 else None
        results.append(
            TargetMetrics(
                name=name,
                accuracy=_share(tn + tp, fn + fp),
                balanced_accuracy=_recall(table),
                auc=auc,
                **_interval(auc, auc_error(histogram)),
                threshold=cut,
                sensitivity=_share(tp, fn),
                specificity=_share(tn, fp),
                ppv=_share(tp, fp),
                npv=_share(tn, fn),
                net_benefit=benefit,
            )
        )
    return results


def _share(part: float, rest: float) -> float | None:
    return part / (part + rest) if part + rest else None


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


def auc_error(histogram: Array) -> float | None:
    """DeLong's standard error, from each row's share of the other class that lies below it."""
    if (counts := histogram.sum(axis=1)).min() < 2:
        return None
    variance = 0.0
    for own, other, rows in zip(histogram, histogram[::-1], counts, strict=True):
        places = (np.cumsum(other) - other / 2) / other.sum()
        variance += own @ (places - own @ places / rows) ** 2 / (rows - 1) / rows
    return float(variance**0.5)


def _interval(auc: float | None, error: float | None) -> dict[str, Any]:
    if auc is None or error is None:
        return {}
    return {"auc_low": max(auc - NORMAL_95 * error, 0.0), "auc_high": min(auc + NORMAL_95 * error, 1.0)}


def _curves(scores: TargetMetrics, histogram: Array) -> Curves:
    """The points of the ROC curve are some of the true ones, evenly spaced along it."""
    counts = histogram.sum(axis=1, keepdims=True)
    curves = Curves(name=scores.name, prevalence=_share(*counts[::-1, 0].tolist()))
    if not counts.all():
        return curves
    rates = np.cumsum(np.pad(histogram[:, ::-1], ((0, 0), (1, 0))), axis=1) / counts
    places = np.unique(np.searchsorted(rates.sum(axis=0), np.linspace(0, 2, ROC_POINTS)))
    return replace(curves, roc=tuple(map(tuple, rates.T[places].tolist())))


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
