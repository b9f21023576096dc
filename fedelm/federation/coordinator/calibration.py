"""Probabilities and prediction intervals, from each fold's scores on the rows that it left out."""

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.scoring import ERROR_EDGES, SHARPNESS_GRID, Calibrate, CountErrors
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.network import ERROR_LEVELS
from fedelm.optim.folds import SLICES, Folds

AMPLE_ROWS = 50
"""With this many rows for each neuron, a model's errors on its own rows are within 2% of those on others."""


def sharpness(run: Run, layer: HiddenLayer, Z: Array) -> tuple[float, ...]:
    """The factor on the scores with the least out-of-fold log loss. It never changes a prediction."""
    request = Calibrate(Z, layer, len(run.statistics.encoding.schema.targets))
    return tuple(SHARPNESS_GRID[run.federation.total(request).by_sharpness.argmin(axis=0)].tolist())


def error_quantiles(
    run: Run, layer: HiddenLayer, Z: Array, folds: Folds, stretch: float = 1.0
) -> tuple[tuple[float, ...], ...]:
    """For each target, at `ERROR_LEVELS`. Few rows widen them, as in conformal prediction."""
    distributions = run.statistics.distributions
    cases = (distributions.cases if distributions else run.statistics.rows.training) * folds.shares[
        :SLICES
    ].sum()
    levels = np.clip(0.5 + (ERROR_LEVELS - 0.5) * (1 + 1 / cases), 1e-9, 1 - 1e-9)
    edges = np.pad(ERROR_EDGES, 1, mode="edge")
    quantiles = []
    for histogram in run.federation.total(CountErrors(Z, layer, folds)).histograms:
        below = np.append(0, np.cumsum(histogram)) / (histogram.sum() or 1)
        bins = np.searchsorted(below, levels).clip(1, len(histogram)) - 1
        within = ratio(levels - below[bins], np.diff(below)[bins])
        quantiles.append(tuple((stretch * (edges[bins] + within * np.diff(edges)[bins])).tolist()))
    return tuple(quantiles)
