"""The columns' counts, means and quantiles in each group of rows, from sums."""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import BEYOND
from fedelm.federation.protocol.study import Tabulate
from fedelm.model.findings import FEWEST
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
    ruler = _Ruler(federation, request, filled) if federation.guarded and len(filled) > 1 else None
    for _ in range(PASSES):
        rough = MARGIN * width > np.ptp(low, axis=2) / FINENESS
        if not rough.any():
            break
        step = rough * width / SPLITS
        edges = low[..., None] + step[..., None, None] * np.arange(1, SPLITS)
        flat = edges.reshape(*filled.shape, -1)
        below = ruler.below(flat) if ruler else federation.total(replace(request, edges=flat)).below
        low = low + step[..., None] * np.sum(below.reshape(edges.shape) < ranks[..., None], axis=3)
        width = np.where(rough, step, width)
    steps = np.maximum(np.ptp(low, axis=2) / FINENESS, MARGIN * width)
    lower, upper = np.split(rounded(low + width[..., None] / 2, steps[..., None]), 2, axis=2)
    return rounded(lower + (upper - lower) * (places % 1), steps[..., None] / FINENESS)


class _Ruler:
    """Counts by class only at edges that have `FEWEST` people between them, and interpolates the rest.

    A narrower bin would give the outcome of somebody whose value is known.
    """

    def __init__(self, federation: Federation, request: Tabulate, filled: Array) -> None:
        self._total, self._request = federation.total, request
        everyone = self._people(np.full((filled.shape[1], 1), BEYOND))[:, 0]
        self._marks = [{0: 0 * rows, people: rows} for people, rows in zip(everyone, filled.T, strict=True)]
        """For each column, by the people below an edge, the rows below it in each group."""

    def below(self, edges: Array) -> Array:
        """Given groups x columns x edges. The first group is everyone, and its counts are exact."""
        wished = np.hstack([*edges[1:]])
        people, asked = self._people(wished), np.full(wished.shape, -BEYOND)
        taken: list[list[float]] = [[] for _ in wished]
        for column, (marks, new) in enumerate(zip(self._marks, taken, strict=True)):
            for count, at in zip(*np.unique(people[column], return_index=True), strict=True):
                if np.abs(np.subtract([*marks, *new], count)).min() >= FEWEST:
                    asked[column, len(new)] = wished[column, at]
                    new.append(count)
        width = edges.shape[2]
        grid = np.tile(asked[:, : max(width, *map(len, taken))], (len(edges), 1, 1))
        grid[0, :, :width] = edges[0]
        counts = self._total(replace(self._request, edges=grid)).below
        below = counts[..., :width].copy()
        for column, (marks, new) in enumerate(zip(self._marks, taken, strict=True)):
            marks |= zip(new, counts[:, column].T, strict=False)
            known = sorted(marks)
            for group, own in enumerate(people[column].reshape(-1, width), 1):
                below[group, column] = np.interp(own, known, [marks[each][group] for each in known]).round()
        return below

    def _people(self, edges: Array) -> Array:
        wanted = self._request.wanted.max(axis=0, keepdims=True)
        return np.asarray(
            self._total(Tabulate(self._request.schema, wanted, None, edges[None], True)).below[0]
        )


def rounded(values: Array, steps: Array) -> Array:
    """To the power of ten at or below each step. Where that is zero, to twelve digits."""
    steps = np.where(steps > 0, steps, 1e-11 * np.abs(values))
    digits = -np.floor(np.log10(np.where(steps > 0, steps, 1))).astype(int)
    return np.asarray(
        np.vectorize(lambda x, d: round(float(x), int(d)) + 0.0, otypes=[float])(values, digits)
    )
