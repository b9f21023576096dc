"""Clipped residuals and the penalty both bias the scores. One more noisy sum finds a line to mend them."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from fedelm.arrays import Array
from fedelm.federation.coordinator.private.spending import Measured, Spender
from fedelm.federation.protocol.private.requests import ERROR_KNOTS, SHARPENINGS, WIDEST, NoisyCalibration
from fedelm.model.intervals import ERROR_LEVELS, Band
from fedelm.model.network import Model

LOG_ODDS = np.array([-6, -4.5, -3.5, -2.75, -2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 2.75, 3.5, 4.5, 6])
VALUES = np.linspace(-3, 3, 19)
DOUBT = 0.3
"""How far the line's intercept, and the logarithm of its slope, are expected to lie from zero."""


def calibrated(spender: Spender, model: Model, share: float) -> Model:
    regression = model.schema.task == "regression"
    edges = VALUES if regression else LOG_ODDS
    parts = spender.parts(share, lambda rho: NoisyCalibration(rho, model, edges))
    if "modesty" in parts:
        return replace(model, sharpness=(_sharpness(parts["modesty"], model.summary.rows.training),))
    centres = np.convolve(np.pad(edges, 1, "reflect", reflect_type="odd"), [0.5, 0.5], "valid")
    noise = parts["bins"].noise
    shifts, slopes = np.transpose([_line(centres, bins, noise, regression) for bins in parts["bins"].values])
    model = replace(model, weights=slopes * model.weights, intercept=slopes * model.intercept + shifts)
    if not regression:
        return model
    errors = parts["errors"]
    quantiles = (
        _quantiles(counts, errors.noise) - shift for counts, shift in zip(errors.values, shifts, strict=True)
    )
    return replace(model, errors=tuple((Band(0.0, tuple(each.tolist())),) for each in quantiles))


def _line(centres: Array, bins: Array, noise: float, regression: bool) -> Array:
    """By Gauss-Newton, with each bin weighted by its sampling variance and its noise together."""
    rows, totals = bins.T * [[1], [WIDEST if regression else 1]]
    sure = np.where(rows > 2 * noise, rows, 0)
    X, line = np.column_stack([np.ones(len(centres)), centres]), np.array([0.0, 1.0])
    prior = np.eye(2) / (DOUBT / (2 if regression else 1)) ** 2
    for _ in range(10):
        mean = X @ line if regression else 2 * expit(X @ line) - 1
        rate, spread = (np.ones(len(X)), 1) if regression else ((1 - mean**2) / 2, 1 - mean**2)
        variance = sure * spread + noise**2 * ((WIDEST if regression else 1) ** 2 + mean**2)
        J = (sure * rate)[:, None] * X
        pull = J.T @ ((totals - rows * mean) / variance) - prior @ (line - [0, 1])
        line += np.clip(np.linalg.solve(J.T @ (J / variance[:, None]) + prior, pull), -0.5, 0.5)
    return np.array([line[0], max(line[1], 0.1)])


def _sharpness(modesty: Measured, rows: float) -> float:
    """The factor at which the predicted class is as often right as its probability says."""
    logs, values = np.log(SHARPENINGS), np.minimum.accumulate(modesty.values)
    found = np.interp(0, -values, logs)
    fall = max(values[0] - values[-1], 0) / np.ptp(logs)
    information = fall**2 / (modesty.noise**2 + rows / 4)
    return float(np.exp(found * information / (information + (2 * DOUBT) ** -2)))


def _quantiles(counts: Array, noise: float) -> Array:
    """Noise in the empty outer bins would stretch the tails, so those beyond the last sure bin go."""
    sure = np.flatnonzero(counts >= min(2 * noise, counts.max()))
    inside = np.zeros(len(counts))
    inside[max(sure[0] - 1, 0) : sure[-1] + 2] = 1
    reached = np.append(0, np.cumsum(inside * np.maximum(counts, noise / 10)))
    edges = np.pad(ERROR_KNOTS, 1, "reflect", reflect_type="odd")
    return np.asarray(np.interp(ERROR_LEVELS * reached[-1], reached, edges))
