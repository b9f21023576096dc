"""Calibration, net benefit and a regression's bias, from a further pass over the scored rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.cells import MOST_CURVES, Cells
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import blurred, even_cuts, padded
from fedelm.federation.protocol.scoring import SCORE_EDGES, Score
from fedelm.federation.protocol.study import Appraisal, Appraise
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.odds import odds_of
from fedelm.model.pooling import NORMAL_95
from fedelm.model.summary import Curves

THRESHOLDS = np.arange(1, 100) / 100
GROUPS, GROUP_ROWS = 10, 25
"""A calibration curve has at most this many groups, of about this many rows at the least."""
STEPS, SETTLED = 8, 1e-3
"""Newton's method squares its error, so a step below this leaves one of about a millionth."""

Found = list[dict[str, Any]]
"""For each output, some fields of its `Scores`."""


def edges_for(model: Model, threshold: float | None) -> Array:
    """The usual edges, and those at which a risk reaches each threshold."""
    risks, outputs = np.array([*THRESHOLDS, *filter(None, [threshold])])[:, None], model.schema.outputs
    if model.baseline and model.horizon:
        more = np.log(-np.log1p(-risks)) - model.baseline.log_hazard(model.horizon)
    elif outputs > len(model.schema.targets):
        more = np.log(risks)
    else:
        more = logit(risks) / np.array(model.sharpness) + np.array(model.tilt or 0)
    return np.sort(np.vstack([SCORE_EDGES[:, None] + np.zeros(outputs), more + np.zeros(outputs)]).T)


def _log_odds(request: Score) -> Array:
    """Outputs x bins: those at the middle of each."""
    assert request.edges is not None
    model, edges = request.model, request.edges
    middles = (np.hstack([edges[:, :1] - 1, edges]) + np.hstack([edges, edges[:, -1:] + 1])).T / 2
    if model.baseline and model.horizon:
        middles = model.baseline.log_odds(middles, model.horizon)
    return (odds_of if model.schema.outputs > len(model.schema.targets) else model.log_odds)(middles).T


def reached(request: Score, histograms: Array, thresholds: Array) -> Array:
    """Outputs x (negative, positive) x thresholds: the rows whose risk is at least each."""
    return np.asarray(histograms @ (_log_odds(request)[..., None] >= logit(thresholds)))


def _parts(rows: float) -> tuple[int, float]:
    return int(np.clip(rows // GROUP_ROWS, 1, GROUPS)), GROUP_ROWS / 2


def of_values(federation: Federation, cells: Cells) -> tuple[Found, list[Curves]]:
    model, rows, outputs = cells.request.model, cells.rows, cells.request.bins[0]
    drawn = outputs <= MOST_CURVES and rows >= 2 * GROUP_ROWS
    cuts = (cells.cuts(at, *_parts(rows * drawn)) for at in range(outputs))
    with np.errstate(over="ignore"):
        edges = [model.decide(np.tile(own[:, None], outputs))[:, at] for at, own in enumerate(cuts)]
    sums = _total(
        federation, cells, padded(list(map(np.nan_to_num, edges)), GROUPS - 1), np.zeros((outputs, 0, 2))
    )
    named = zip(model.schema.targets, sums.groups, strict=True)
    curves = [Curves(name=name, calibration=_calibration(groups)) for name, groups in named if drawn]
    return [
        {"bias": error, "interval_coverage": covered if model.errors else None}
        for error, _, covered in (sums.totals / rows).tolist()
    ], curves


def of_probabilities(federation: Federation, cells: Cells, histograms: Array, design: float) -> Found:
    """The `design` effect is the factor by which weights and dependent rows raise a variance."""
    outputs, rows = len(histograms), histograms[0].sum()
    nothing, fitted = np.zeros((outputs, 0)), outputs <= MOST_CURVES
    lines, exists = np.zeros((outputs, 0, 2)), np.zeros((outputs, 2), bool)
    if fitted:
        lines = np.array(list(map(_first_lines, histograms, _log_odds(cells.request))))
        exists[:] = ~np.isnan(lines).any(axis=2)
    sums = _total(federation, cells, nothing, np.nan_to_num(lines))
    for _ in range(STEPS * fitted):
        steps = np.array([[_step(own[0], True), _step(own[1], False)] for own in sums.fits])
        exists &= ~np.isnan(steps).any(axis=2)
        lines = np.where(exists[:, :, None], lines + steps, 0)
        rough = exists & (np.abs(steps) > SETTLED * np.maximum(np.abs(lines), 1)).any(axis=2)
        if not rough.any():
            break
        sums = _total(federation, cells, nothing, lines)
    else:
        exists &= fitted and ~rough
    return [
        {
            "brier": float(sums.totals[at, 1] / rows),
            **(_line_scores(lines[at], sums.fits[at] / design, exists[at]) if fitted else {}),
            **_observed_over_expected(*sums.groups[at].sum(axis=1) / design),
        }
        for at in range(outputs)
    ]


def _total(federation: Federation, cells: Cells, edges: Array, lines: Array) -> Appraisal:
    """With weights whose mean is 1."""
    score = cells.request
    sums = federation.total(Appraise(score.model, score.holdout, edges, lines, between=score.between))
    factor = cells.rows / (sums.groups[0, 0].sum() or 1)
    return Appraisal(**{name: factor * own for name, own in vars(sums).items()})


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


def with_risks(
    curves: tuple[Curves, ...], request: Score, histograms: Array, hiding: bool
) -> Iterator[Curves]:
    """The calibration and decision curves."""
    called, sizes = reached(request, histograms, THRESHOLDS), histograms.sum(axis=2, keepdims=True)
    rates = (blurred(called, sizes) if hiding else called) / (total := sizes[0].sum())
    for own, (false, true), counts, odds in zip(curves, rates, histograms, _log_odds(request), strict=False):
        rows = counts.sum(axis=0)
        starts = np.append(0, 1 + even_cuts(rows.cumsum()[:-1], total, *_parts(round(total))))
        groups = np.add.reduceat([rows, rows * expit(odds), counts[1]], starts, axis=1)
        if hiding:
            groups[2] = blurred(groups[2], groups[0], FEWEST)
        decision = zip(THRESHOLDS.tolist(), net_benefit(true, false, THRESHOLDS).tolist(), strict=True)
        yield replace(own, calibration=_calibration(groups), decision=tuple(decision))


def net_benefit(true: Any, false: Any, threshold: Any) -> Any:
    """From the shares of all rows that are true and false positives."""
    return true - false * threshold / (1 - threshold)


def _calibration(groups: Array) -> tuple[tuple[float, float, int], ...]:
    return tuple((told / rows, seen / rows, round(rows)) for rows, told, seen in groups.T.tolist() if rows)


def _first_lines(histogram: Array, odds: Array) -> Array:
    """The line and the offset that fit the binned rows, from which one exact step is usually enough."""
    used, lines = histogram.any(axis=0), np.full((2, 2), np.nan)
    z, (negative, positive) = odds[used], histogram[:, used]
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
