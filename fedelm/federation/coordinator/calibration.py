"""Probabilities and prediction intervals, from each fold's scores on the rows that it left out."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.study.suppression import even_cuts, padded
from fedelm.federation.protocol.scoring import (
    ERROR_EDGES,
    PREDICTION_EDGES,
    SHARPNESS_GRID,
    Calibrate,
    CountErrors,
)
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.intervals import ERROR_LEVELS, Band, Errors, bands_for
from fedelm.optim.folds import SLICES, Folds

AMPLE_ROWS = 50
"""With this many rows for each neuron, a model's errors on its own rows are within 2% of those on others."""


def sharpness(run: Run, layer: HiddenLayer, Z: Array) -> tuple[float, ...]:
    """The factor on the scores with the least out-of-fold log loss. It never changes a prediction."""
    request = Calibrate(Z, layer, len(run.statistics.encoding.schema.targets))
    return tuple(SHARPNESS_GRID[run.federation.total(request).by_sharpness.argmin(axis=0)].tolist())


def error_quantiles(run: Run, layer: HiddenLayer, Z: Array, folds: Folds, stretch: float = 1.0) -> Errors:
    """In bands of about equal size by prediction, since errors often grow with it."""
    statistics, outputs = run.statistics, Z.shape[2]
    rows = statistics.distributions.cases if statistics.distributions else statistics.rows.training
    rows *= folds.shares[:SLICES].sum()
    sums = run.federation.total(request := CountErrors(Z, layer, folds, np.zeros((outputs, 0))))
    (count, levels), predictions = bands_for(rows), sums.predictions
    if count > 1:
        places = (even_cuts(own[:-1] / own[-1], 1, count, 0.5 / count) for own in predictions.cumsum(axis=1))
        cuts = padded([PREDICTION_EDGES[own] for own in places], count - 1)
        sums = run.federation.total(request := replace(request, cuts=cuts))
    # One stretch of time shares its level, which the next one will not. All the rows show how far it moves.
    drifting = folds is Folds.SPLIT and any(each.unit == "time" for each in statistics.held_out)
    ever = run.federation.total(replace(request, folds=Folds.CROSS)) if drifting else sums

    def bands(histograms: Array, ever: Array, predicted: Array, cuts: Array) -> Iterator[Band]:
        places = np.searchsorted(cuts, np.append(PREDICTION_EDGES, PREDICTION_EDGES[-1]))
        for at in np.flatnonzero(histograms.any(axis=1)):
            both = [_quantiles(each[at], ERROR_EDGES, levels) for each in (histograms, ever)]
            errors = np.where(ERROR_LEVELS < 0.5, np.minimum(*both), np.maximum(*both))
            centre = _quantiles(predicted * (places == at), PREDICTION_EDGES, np.array([0.5]))[0]
            yield Band(float(centre), tuple((stretch * errors).tolist()))

    return tuple(map(tuple, map(bands, sums.histograms, ever.histograms, predictions, request.cuts)))


def _quantiles(histogram: Array, edges: Array, levels: Array) -> Array:
    below, levels = np.cumsum(histogram) / (histogram.sum() or 1), levels.clip(1e-9, 1 - 1e-9)
    bins = np.searchsorted(below[:-1], levels)
    before = below[bins - 1] * (bins > 0)
    low, high = edges.take([bins - 1, bins], mode="clip")  # The two outer bins have no width.
    return np.asarray(low + ratio(levels - before, below[bins] - before) * (high - low))
