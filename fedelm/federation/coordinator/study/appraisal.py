"""Calibration, net benefit and a regression's bias, from a further pass over the scored rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.cells import Cells
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.study import Appraisal, Appraise
from fedelm.model.odds import odds_of
from fedelm.model.pooling import NORMAL_95
from fedelm.model.summary import Curves

MOST_CURVES = 12
"""With more outputs than this, none gets curves or a calibration line."""
THRESHOLDS = np.arange(1, 100) / 100
GROUPS, GROUP_ROWS = 10, 25
"""A calibration curve has at most this many groups, of about this many rows at the least."""
BEYOND = np.finfo(float).max
STEPS, SETTLED = 8, 1e-3
"""Newton's method squares its error, so a step below this leaves one of about a millionth."""

Found = list[dict[str, Any]]
"""For each output, some fields of its `Scores`."""


def of_values(federation: Federation, cells: Cells, rows: float) -> tuple[Found, list[Curves]]:
    model, holdout = cells.request.model, cells.request.holdout
    outputs = model.schema.outputs
    nothing, drawn = np.zeros((outputs, 0)), outputs <= MOST_CURVES and rows >= 2 * GROUP_ROWS
    edges = _group_edges(_predicted(cells, model.decide), cells.below, rows) if drawn else nothing
    sums = _total(federation, Appraise(model, holdout, nothing, edges, np.zeros((outputs, 0, 2))))
    named = zip(model.schema.targets, sums.groups, strict=True)
    curves = [Curves(name=name, calibration=_calibration(groups)) for name, groups in named if drawn]
    return [
        {"bias": error, "interval_coverage": covered if model.errors else None}
        for error, _, covered in (sums.totals / rows).tolist()
    ], curves


def of_probabilities(
    federation: Federation, cells: Cells, histograms: Array, threshold: float | None, design: float
) -> tuple[Found, Appraisal]:
    """`histograms` are those of the cells' request. The threshold is the last of the cuts.

    The `design` effect is the factor by which weights and dependent rows raise a variance.
    """
    model, holdout = cells.request.model, cells.request.holdout
    outputs, rows = model.schema.outputs, histograms[0].sum()
    nothing, fitted = np.zeros((outputs, 0)), outputs <= MOST_CURVES
    cuts = np.tile([*(THRESHOLDS if fitted else ()), *filter(None, [threshold])], (outputs, 1))
    lines, exists, groups = np.zeros((outputs, 0, 2)), np.zeros((outputs, 2), bool), nothing
    log_odds = odds_of if outputs > len(model.schema.targets) else model.log_odds
    risks = _predicted(cells, lambda scores: expit(log_odds(scores)))
    if cells.request.joins:
        cuts = np.array(list(map(_nearest, cuts, risks)))
    if fitted:
        groups = _group_edges(risks, cells.below, rows)
        assert cells.request.edges is not None
        lines = np.array(list(map(_first_lines, histograms, log_odds(cells.request.edges.T).T)))
        exists[:] = ~np.isnan(lines).any(axis=2)
    request = Appraise(model, holdout, cuts, groups, np.nan_to_num(lines))
    sums = latest = _total(federation, request)
    for _ in range(STEPS * fitted):
        steps = np.array([[_step(own[0], True), _step(own[1], False)] for own in latest.fits])
        exists &= ~np.isnan(steps).any(axis=2)
        lines = np.where(exists[:, :, None], lines + steps, 0)
        rough = exists & (np.abs(steps) > SETTLED * np.maximum(np.abs(lines), 1)).any(axis=2)
        if not rough.any():
            break
        latest = _total(federation, replace(request, cuts=nothing, edges=nothing, lines=lines))
    else:
        exists &= fitted and ~rough
    return [
        {
            "brier": float(sums.totals[at, 1] / rows),
            **(_line_scores(lines[at], latest.fits[at] / design, exists[at]) if fitted else {}),
            **_observed_over_expected(*sums.groups[at].sum(axis=1) / design),
        }
        for at in range(outputs)
    ], sums


def _total(federation: Federation, request: Appraise) -> Appraisal:
    """With weights whose mean is 1."""
    sums: Appraisal = federation.total(request)
    factor = sums.rows[0] / (sums.groups[0, 0].sum() or 1)
    return replace(sums, **{name: factor * own for name, own in vars(sums).items() if name != "rows"})


def _line_scores(lines: Array, fits: Array, exists: Mask) -> dict[str, float]:
    """Wald's intervals, from the curvature of each line's likelihood."""
    (_, _, a, b, c), (_, _, level, _, _) = fits
    slope = _with_interval("calibration_slope", lines[0, 1], a / (a * c - b * b)) if exists[0] else {}
    return slope | (_with_interval("calibration_intercept", lines[1, 0], 1 / level) if exists[1] else {})


def _observed_over_expected(rows: float, expected: float, observed: float) -> dict[str, float]:
    """Its interval is the binomial one of the observed, on the log scale."""
    if not (0 < observed < rows and expected):
        return {}
    logs = _with_interval("observed_over_expected", np.log(observed / expected), 1 / observed - 1 / rows)
    return {name: float(np.exp(value)) for name, value in logs.items()}


def _with_interval(name: str, value: float, variance: float) -> dict[str, float]:
    margin = NORMAL_95 * variance**0.5
    return {name: float(value), f"{name}_low": float(value - margin), f"{name}_high": float(value + margin)}


def with_appraisal(curves: Curves, sums: Appraisal, output: int) -> Curves:
    false, true = sums.reached[output, :, : len(THRESHOLDS)] / sums.rows
    decision = zip(THRESHOLDS.tolist(), net_benefit(true, false, THRESHOLDS).tolist(), strict=True)
    return replace(curves, calibration=_calibration(sums.groups[output]), decision=tuple(decision))


def net_benefit(true: Any, false: Any, threshold: Any) -> Any:
    """From the shares of all rows that are true and false positives."""
    return true - false * threshold / (1 - threshold)


def _predicted(cells: Cells, prediction: Callable[[Array], Array]) -> list[Array]:
    """For each output, the prediction at each edge of its cells."""
    outputs = len(cells.edges)
    with np.errstate(over="ignore"):
        each = [prediction(np.tile(edges[:, None], outputs))[:, at] for at, edges in enumerate(cells.edges)]
    return list(map(np.nan_to_num, each))


def _nearest(cuts: Array, risks: Array) -> Array:
    """Two cuts that only a few people lay between would show their outcomes."""
    allowed = np.concatenate([[0], risks, [BEYOND]])
    return np.asarray(allowed[np.abs(cuts[:, None] - np.minimum(allowed, 1)).argmin(axis=1)])


def _group_edges(edges: list[Array], below: list[Array], rows: float) -> Array:
    """For each output, the edges nearest its quantiles. None leaves a group of only a few rows."""
    count = int(np.clip(rows // GROUP_ROWS, 1, GROUPS))
    chosen = np.full((len(edges), count - 1), BEYOND)
    for own, counts, out in zip(edges, below, chosen, strict=True):
        taken, behind = 0, 0.0
        for wanted in rows * np.arange(1, count if len(own) else 1) / count:
            at = np.abs(counts - wanted).argmin()
            if min(counts[at] - behind, rows - counts[at]) >= GROUP_ROWS / 2:
                out[taken], taken, behind = own[at], taken + 1, counts[at]
    return chosen


def _calibration(groups: Array) -> tuple[tuple[float, float, int], ...]:
    return tuple((told / rows, seen / rows, round(rows)) for rows, told, seen in groups.T.tolist() if rows)


def _first_lines(histogram: Array, odds: Array) -> Array:
    """The line and the offset that fit the binned rows, from which one exact step is usually enough."""
    used, lines = histogram.any(axis=0), np.full((2, 2), np.nan)
    ends = np.pad(odds, 1, mode="edge")
    z, (negative, positive) = ((ends[1:] + ends[:-1]) / 2)[used], histogram[:, used]
    if not (negative.any() and positive.any()):
        return lines
    rows, base = negative + positive, logit(positive.sum() / histogram.sum())
    overlap = z[negative > 0].max() > z[positive > 0].min() and z[positive > 0].max() > z[negative > 0].min()
    for at, start in enumerate([(base, 0.0), (base - rows @ z / rows.sum(), 1.0)]):
        if at or overlap:  # Classes that the scores part have no finite slope.
            lines[at] = _fitted(np.array(start), z, positive, rows, free=not at)
    return lines


def _fitted(line: Array, z: Array, positive: Array, rows: Array, free: bool) -> Array:
    def loss(line: Array) -> float:
        scores = line[0] + line[1] * z
        return float(rows @ np.logaddexp(0, scores) - positive @ scores)

    for _ in range(100):
        p = expit(line[0] + line[1] * z)
        error, weight = positive - rows * p, rows * p * (1 - p)
        step = _step(np.array([error.sum(), error @ z, weight.sum(), weight @ z, weight @ z**2]), free)
        while np.abs(step).max() > 1e-9 and loss(line + step) > loss(line):
            step /= 2
        line = line + step
        if not np.abs(step).max() > 1e-7:
            break
    return line


def _step(fit: Array, free: bool) -> Array:
    """Newton's, in the intercept and, if it is `free`, the slope. NaN where the rows do not decide it."""
    g, h, a, b, c = fit.tolist()
    if not free:
        return np.array([g / a if a > 1e-200 else np.nan, 0.0])
    determinant = a * c - b * b
    decided = determinant > 1e-12 * a * c
    return np.divide([c * g - b * h, a * h - b * g], determinant if decided else np.nan, dtype=float)
