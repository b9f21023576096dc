"""The columns' counts, means and quantiles in each group of rows, from sums."""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.study import Tabulate
from fedelm.tables.schema import Schema

SPLITS, PASSES = 16, 8
REACH = 5.0
"""By Cantelli's inequality, the quantiles from 4% to 96% lie within this many deviations of the mean."""
FINENESS = 100
"""Quantiles are found to a round step below their range divided by this, and no closer."""
MARGIN = 20


@dataclass(frozen=True)
class Measured:
    """Groups x columns, with NaN for what was not asked."""

    means: Array
    deviations: Array
    quantiles: Array


def measured(
    federation: Federation, schema: Schema, filled: Array, wanted: Mask, ranked: Mask, shares: Array
) -> Measured:
    """The moments of the `wanted` cells, and the quantiles of those that are `ranked` too."""
    request = Tabulate(schema, wanted.astype(float))

    def moments(centres: Array) -> Array:
        return federation.total(replace(request, centres=centres)).moments

    means = ratio(moments(np.zeros(filled.shape))[:, :, 0], filled)
    deviations = np.sqrt(ratio(moments(means)[:, :, 1], np.maximum(filled - 1, 0)))
    deviations[deviations <= 1e-13 * np.abs(means)] = 0
    quantiles = _quantiles(federation, request, filled, means, deviations * (wanted & ranked), shares)
    return Measured(
        np.where(wanted, means, np.nan),
        np.where(wanted, deviations, np.nan),
        np.where((wanted & ranked)[:, :, None], quantiles, np.nan),
    )


def _quantiles(
    federation: Federation, request: Tabulate, filled: Array, means: Array, deviations: Array, shares: Array
) -> Array:
    """Each lies between two values in order, as NumPy's does. A bracket around each narrows by the pass."""
    places = np.round(shares * (filled[:, :, None] - 1), 6)
    ranks = 1 + np.concatenate([np.floor(places), np.ceil(places)], axis=2)
    low, width = means[:, :, None] - REACH * deviations[:, :, None] + 0 * ranks, 2 * REACH * deviations
    for _ in range(PASSES):
        rough = MARGIN * width > np.ptp(low, axis=2) / FINENESS
        if not rough.any():
            break
        step = rough * width / SPLITS
        edges = low[..., None] + step[..., None, None] * np.arange(1, SPLITS)
        below = federation.total(replace(request, edges=edges.reshape(*filled.shape, -1))).below
        low = low + step[..., None] * np.sum(below.reshape(edges.shape) < ranks[..., None], axis=3)
        width = np.where(rough, step, width)
    steps = np.maximum(np.ptp(low, axis=2) / FINENESS, MARGIN * width)
    lower, upper = np.split(rounded(low + width[..., None] / 2, steps[..., None]), 2, axis=2)
    return rounded(lower + (upper - lower) * (places % 1), steps[..., None] / FINENESS)


def rounded(values: Array, steps: Array) -> Array:
    """To the power of ten at or below each step. Where that is zero, to twelve digits."""
    steps = np.where(steps > 0, steps, 1e-11 * np.abs(values))
    digits = -np.floor(np.log10(np.where(steps > 0, steps, 1))).astype(int)
    return np.asarray(
        np.vectorize(lambda x, d: round(float(x), int(d)) + 0.0, otypes=[float])(values, digits)
    )
