"""The scores that the totals give."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from fedelm.arrays import Array, Indices, ratio
from fedelm.federation.coordinator.cells import MOST_CURVES, REFINEMENTS, Cells, NothingToScoreError, cells_of
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import appraisal
from fedelm.federation.coordinator.study.suppression import blurred, small
from fedelm.federation.coordinator.survival import concordance, grid
from fedelm.federation.protocol.scoring import CountScores, Score, ScoreSums
from fedelm.federation.protocol.study import Appraise
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.pooling import NORMAL_95
from fedelm.model.summary import Curves, Metrics, Scores, TargetMetrics

ROC_POINTS = 120
WEIGHED_ROWS = 200
"""With fewer rows, the joined bins of several classes can put a weighted AUC 0.1 off."""
_AVERAGED = ("accuracy", "balanced_accuracy", "auc", "brier", "rmse", "r2", "interval_coverage")
"""The scores whose mean over several outputs says something."""
_OF_COUNTS = ("accuracy", "balanced_accuracy", "classes", "confusion", "unknown_class_rows")
_OF_THRESHOLD = ("threshold", "sensitivity", "specificity", "ppv", "npv", "net_benefit")


def scored(
    federation: Federation,
    model: Model,
    holdout: float | None,
    threshold: float | None = None,
    *,
    appraised: bool = True,
    refinements: int = REFINEMENTS,
) -> Metrics:
    """On the rows that this share holds back, or on all. A threshold replaces the model's own decision.

    Unless they are `appraised`, the figures on calibration and bias are left out, and so are their passes.
    """
    # Several sites cannot cut their bins at a threshold, which moves to the nearest edge of a cell instead.
    exact = model.sharpness and refinements and not federation.guarded
    edges = appraisal.edges_for(model, threshold) if exact else None
    cells = cells_of(federation, CountScores(model, holdout, edges), refinements)
    if not model.baseline:
        return _scored(federation, cells, threshold, appraised)
    times, reaches = np.zeros(0), bool(model.horizon)
    if federation.guarded and cells.rows:
        times = grid(federation, model.schema, holdout)[0]
        if reaches := bool(model.horizon and model.horizon <= times[-1]):
            at = int(np.searchsorted(times, model.horizon or 0))
            between = tuple(np.append(0, times)[at : at + 2].tolist())
            cells = replace(cells, request=replace(cells.request, between=between))
    ranking, result = concordance(federation, cells, times), None
    with suppress(NothingToScoreError):  # No one may have been followed so long.
        result = _scored(federation, cells, threshold, appraised) if reaches else None
    if not result:
        if not ranking:
            raise NothingToScoreError("No two rows can be compared, so there is nothing to score.")
        return Metrics(skipped_rows=0, horizon=model.horizon, **ranking)
    # A row that was censored before the horizon is in neither class, so no table counts the rows.
    unknown: dict[str, Any] = dict.fromkeys(_OF_COUNTS + (_OF_THRESHOLD if threshold is None else ()))
    unknown |= {} if model.schema.options.weight else {"weight": None}
    return replace(result, horizon=model.horizon, **unknown | ranking)


def _scored(federation: Federation, cells: Cells, threshold: float | None, appraised: bool) -> Metrics:
    request, model = cells.request, cells.request.model
    sums, found = federation.total(request), None
    sums.rows[0] = cells.rows + sums.rows[2]  # Between two times, a row may have come twice.
    sums, unit = _in_rows(sums)
    appraised &= bool(cells.rows and not cells.apart and not federation.refusal(Appraise))
    if appraised and model.schema.task == "regression":
        found, drawn = appraisal.of_values(federation, cells)
        return replace(metrics(sums, model, found, unit=unit), curves=tuple(drawn))
    if appraised := appraised and bool(model.sharpness):
        found = appraisal.of_probabilities(federation, cells, sums.histograms, _design_effect(sums.design))
    aucs = _aucs(request, sums) if sums.confusion.size else []
    if threshold is not None:
        called = appraisal.reached(request, sums.histograms, np.array([threshold]))[..., 0]
        sums = replace(sums, confusion=np.stack([sums.confusion.sum(axis=2) - called, called], axis=2))
    counted = sums.counted if sums.counted.any() and threshold is None else sums.confusion
    hiding = federation.guarded and (cells.moved or bool(small(counted).any()))
    if request.joins and request.right:
        places = request.joins.called[0]
        _divide(sums.confusion[0], np.flatnonzero(np.bincount(places)[places] > 1), sums.right[0])
    result = metrics(sums, model, found, threshold, aucs=aucs, hiding=hiding, unit=unit)
    if cells.apart:
        return replace(result, log_loss=None)
    if not (appraised and result.curves):
        return result
    return replace(
        result, curves=tuple(appraisal.with_risks(result.curves, request, sums.histograms, hiding))
    )


def _divide(confusion: Array, pool: Indices, right: float) -> None:
    """Share out the column of the rarely predicted classes, as if each were as often found."""
    rows, others = confusion[:, pool].sum(axis=1), 1 - np.eye(len(confusion))[:, pool]
    confusion[:, pool] = 0
    found = np.isin(np.arange(len(rows)), pool) * rows * ratio(right - confusion.trace(), rows[pool].sum())
    confusion[:, pool] = (rows - found)[:, None] * others / others.sum(axis=1, keepdims=True)
    confusion[pool, pool] = found[pool]


def _in_rows(sums: ScoreSums) -> tuple[ScoreSums, float]:
    """The sums under weights whose mean is 1, and the true mean."""
    rows, mass = sums.rows[0] - sums.rows[2], sums.confusion[0] if sums.confusion.size else sums.mass
    unit = float(mass.sum() / rows) if rows and mass.size else 1.0
    if not unit:
        raise NothingToScoreError("Every row has a weight of zero, so there is nothing to score.")
    names = "errors", "confusion", "histograms", "log_loss", "ranks", "right"
    design = sums.design / [unit, 1] if sums.design.size else sums.design
    return replace(sums, design=design, **{name: getattr(sums, name) / unit for name in names}), unit


def metrics(
    sums: ScoreSums,
    model: Model,
    found: appraisal.Found | None = None,
    threshold: float | None = None,
    *,
    aucs: Iterable[float | None] = (),
    hiding: bool = False,
    unit: float = 1.0,
) -> Metrics:
    """If `hiding`, every rate and curve comes from blurred counts, so that none gives a small one back."""
    rows, skipped, unknown = map(int, sums.rows)
    schema = model.schema
    if not rows:
        raise NothingToScoreError(
            f"No row has a value for {', '.join(schema.targets)}, so there is nothing to score."
        )
    if schema.task == "regression":
        each = list(map(_regression, schema.targets, sums.errors.T / rows, model.encoding.target_spreads))
    else:
        each = _classification(sums, model, threshold, aucs, hiding)
    outputs = tuple(replace(own, **more) for own, more in zip(each, found or [{}] * len(each), strict=True))
    names = [field.name for field in fields(Scores)] if len(outputs) == 1 else _AVERAGED
    overall: dict[str, Any] = {name: _mean(getattr(own, name) for own in outputs) for name in names}
    weight = None if unit == 1 else unit * (rows - unknown)
    result = Metrics(
        rows=rows, skipped_rows=skipped, weight=weight, training_sites=int(sums.trained.sum()), **overall
    )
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
        **_interval(
            result.auc, _mean(map(auc_error, sums.histograms, (own.auc for own in outputs))), sums.design
        ),
        log_loss=float(sums.log_loss[0] / scored) if model.sharpness and scored else None,
        curves=tuple(map(partial(_curves, hiding), outputs, sums.histograms))
        if len(outputs) <= MOST_CURVES
        else (),
        blurred=hiding,
    )
    if schema.task == "multilabel":
        return replace(result, by_target=outputs)
    several, counts = len(outputs) > 1, sums.confusion[0]
    right, recall = counts.trace(), _recall(counts)
    if hiding and several:
        right = blurred(right, counts.sum()) if small(min(right, counts.sum() - right)) else right
        counts, recall = FEWEST * np.round(counts / FEWEST), recall and round(recall, 2)
    elif hiding:
        counts = _blurred_tables(counts)
        right, recall = counts.trace(), _recall(counts)
    return replace(
        result,
        accuracy=float(right / rows),
        balanced_accuracy=recall,
        brier=result.brier and result.brier * len(outputs),
        classes=schema.classes,
        confusion=tuple(map(tuple, np.round(counts * max(unit, 1)).astype(int).tolist())),
        unknown_class_rows=unknown,
        by_class=outputs if several else None,
    )


def _blurred_tables(tables: Array, step: int = 1) -> Array:
    """Each true class keeps its size."""
    wholes = tables.sum(axis=-1)
    called = blurred(tables[..., 1], wholes, step)
    return np.stack([wholes - called, called], axis=-1)


def _classification(
    sums: ScoreSums, model: Model, threshold: float | None, aucs: Iterable[float | None], hiding: bool
) -> list[TargetMetrics]:
    """Each label, or each class against the rest."""
    schema, tables, thresholds = model.schema, sums.confusion, [threshold] * model.schema.outputs
    if schema.outputs > len(schema.targets):
        right, true, called = tables[0].diagonal(), tables[0].sum(axis=1), tables[0].sum(axis=0)
        cells = [true.sum() - true - called + right, called - right, true - right, right]
        tables = np.transpose(cells).reshape(-1, 2, 2)
    elif threshold is None and model.sharpness:
        thresholds = model.probabilities(np.zeros((1, schema.outputs)))[0, -schema.outputs :].tolist()
    # Among several classes, each one's exact errors would give the rounded matrix back.
    step = FEWEST if schema.outputs > len(schema.targets) else 1
    results, tables = [], _blurred_tables(tables, step) if hiding else tables
    for name, table, histogram, cut, auc in zip(
        schema.classes[-schema.outputs :] or schema.targets,
        tables,
        sums.histograms,
        thresholds,
        aucs,
        strict=True,
    ):
        (tn, fp), (fn, tp) = table.tolist()
        rows = tn + fp + fn + tp
        benefit = appraisal.net_benefit(tp / rows, fp / rows, cut) if rows and cut and cut < 1 else None
        results.append(
            TargetMetrics(
                name=name,
                accuracy=_share(tn + tp, fn + fp),
                balanced_accuracy=_recall(table),
                auc=auc,
                **_interval(auc, auc_error(histogram, auc), sums.design),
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


def _aucs(request: Score, sums: ScoreSums) -> list[float | None]:
    """The chance that a positive row outscores a negative one; rows in the same bin count half.

    That is one half, plus the gap between the two classes' mean ranks. Ranks by weight would take the
    weights of narrow bins. So those are taken in joined bins, and plain ranks add what the joining has lost.
    """
    model, sizes = request.model, sums.histograms.sum(axis=2)
    shares, binned = ratio(sums.histograms, sizes[..., None]), sums.histograms.shape[2] > 1
    aucs = np.sum(shares[:, 1] * (shares[:, 0].cumsum(axis=1) - shares[:, 0] / 2), axis=1)
    # The cells of several classes lie within the predicted ones, and alone are too wide for an AUC.
    known = np.full(len(aucs), binned and not (request.joins and request.classes[1] > 2))
    coarse = not binned or (request.classes[1] > 2 and sums.rows[0] < WEIGHED_ROWS)
    if request.ranks is not None and not (coarse and model.schema.options.weight):
        ranked, plain = request.ranks.any(axis=1), np.full(len(aucs), 0.5)
        if model.baseline or model.schema.options.weight:
            plain = aucs - np.sum((shares[:, 1] - shares[:, 0]) * request.ranks, axis=1)
        aucs = np.where(ranked, plain + ratio(sums.ranks, sizes) @ [-1, 1], aucs)
        known |= ranked
    return [
        float(auc) if ok else None
        for auc, ok in zip(aucs.clip(0, 1).round(12), known & sizes.all(axis=1), strict=True)
    ]


def auc_error(histogram: Array, auc: float | None = 0.5) -> float | None:
    """DeLong's standard error, from each row's share of the other class that lies below it.

    With only the classes' sizes, it is Hanley and McNeil's.
    """
    if auc is None or (counts := histogram.sum(axis=1)).min() < 2:
        return None
    if histogram.shape[1] == 1:
        shared = np.array([2 * auc**2 / (1 + auc), auc / (2 - auc)]) - auc**2
        return float(np.sqrt(max(auc * (1 - auc) + (counts - 1) @ shared, 0) / counts.prod()))
    variance = 0.0
    for own, other, rows in zip(histogram, histogram[::-1], counts, strict=True):
        places = (np.cumsum(other) - other / 2) / other.sum()
        variance += own @ (places - own @ places / rows) ** 2 / (rows - 1) / rows
    return float(variance**0.5)


def _design_effect(design: Array) -> float:
    """A site that holds one unit sees no spread between units, and that must not narrow an interval."""
    return max(float(design[0] / design[1]), 1.0) if design.any() else 1.0


def _interval(auc: float | None, error: float | None, design: Array) -> dict[str, Any]:
    if auc is None or error is None:
        return {}
    error *= _design_effect(design) ** 0.5
    return {"auc_low": max(auc - NORMAL_95 * error, 0.0), "auc_high": min(auc + NORMAL_95 * error, 1.0)}


def _curves(hiding: bool, scores: TargetMetrics, histogram: Array) -> Curves:
    """The points of the ROC curve are some of the true ones, evenly spaced along it."""
    counts = histogram.sum(axis=1, keepdims=True)
    curves = Curves(name=scores.name, prevalence=_share(*counts[::-1, 0].tolist()))
    if histogram.shape[1] == 1 or not counts.all() or (hiding and small(counts).any()):
        return curves
    above = np.cumsum(np.pad(histogram[:, ::-1], ((0, 0), (1, 0))), axis=1)
    rates = (np.sort(blurred(above, counts)) if hiding else above) / counts
    places = np.unique(np.searchsorted(rates.sum(axis=0), np.linspace(0, rates[:, -1].sum(), ROC_POINTS)))
    return replace(curves, roc=tuple(map(tuple, rates.T[places].tolist())))


def _mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None
