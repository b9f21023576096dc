"""Finding where each column's values lie between its bounds, which may be far too wide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.features.private import Basis
from fedelm.federation.coordinator.private.spending import Measured, Spender
from fedelm.federation.protocol.private.requests import NoisyCounts
from fedelm.tables.private.declared import ranges_of

KNOTS = 17
ZOOMS = 4.0 ** -np.arange(3, 9)
"""Skewed columns crowd towards zero, so the first knots do too, at these shares of the range."""
LEVELLING = 0.5
"""An interval gets knots by this power of its rows, so that one common value cannot take them all."""


@dataclass(frozen=True)
class Histograms:
    basis: Basis
    counts: Measured
    """Groups x cells."""

    @property
    def rows(self) -> Measured:
        """In each group. Every column's cells add up to it, and those with few cells do so most exactly."""
        columns = [slice(0, 1), *self.basis.columns]
        weights = np.array([1 / (cells.stop - cells.start) for cells in columns])
        sums = np.array([self.counts.values[:, cells].sum(axis=1) for cells in columns])
        return Measured(weights @ sums / weights.sum(), self.counts.noise / weights.sum() ** 0.5)


def histograms(spender: Spender, shares: Sequence[float], groups: int = 1) -> Histograms:
    """Count once for each share of the budget, on knots that the count before has placed."""
    schema, ranges = spender.schema, ranges_of(spender.schema)
    levels = (*(len(feature.levels) for feature in schema.categories), *filter(None, [len(schema.classes)]))
    basis = Basis(tuple(_first_knots(*each) for each in ranges), levels)
    if all(whole and high - low < KNOTS for low, high, whole in ranges):
        shares = [sum(shares)]
    for share in shares[:-1]:
        counts = _counted(spender, share, basis, 1)
        knots = (
            _next_knots(knots, counts.values[0, cells][:-1], counts.noise, whole)
            for knots, cells, (*_, whole) in zip(basis.knots, basis.columns, ranges, strict=False)
        )
        basis = Basis(tuple(knots), levels)
    return Histograms(basis, _counted(spender, shares[-1], basis, groups))


def _counted(spender: Spender, share: float, basis: Basis, groups: int) -> Measured:
    return spender.total(share, lambda rho: NoisyCounts(rho, basis, groups)) / NoisyCounts(0, basis, 1).gain


def _first_knots(low: float, high: float, whole: bool) -> Array:
    near = np.clip(0, low, high) + (high - low) * np.append(ZOOMS, -ZOOMS) * (low <= 0 or 16 * low < high)
    knots = np.clip(np.append(np.linspace(low, high, KNOTS), near), low, high)
    return np.unique(knots.round() if whole else knots)


def _next_knots(knots: Array, counts: Array, noise: float, whole: bool) -> Array:
    if len(knots) == 1 or (whole and knots[-1] - knots[0] < KNOTS):
        return knots
    sure = np.maximum(counts - noise, 0)
    sure[[0, -1]] *= 2
    # Where noise hides the counts, the knots stay even.
    widths = np.diff(knots) / (knots[-1] - knots[0])
    weights = ((sure[:-1] + sure[1:]) / 2) ** LEVELLING + 3 * noise**LEVELLING * widths
    reached = np.append(0, np.cumsum(weights))
    found = np.interp(np.linspace(0, reached[-1], KNOTS), reached, knots)
    filled = np.flatnonzero(counts > 3 * noise).clip(1, len(knots) - 2)
    outer = knots[np.append(filled - 1, filled + 1)]
    found = np.append(found[1:-1], [outer.min(initial=knots[-1]), outer.max(initial=knots[0])])
    return np.unique([knots[0], *(found.round() if whole else found), knots[-1]])


def coarsened(knots: Array, counts: Array, least: float) -> tuple[Array, Array]:
    """Drop the emptiest knot until each has this many rows, or two are left. Its neighbours take its rows."""
    while len(knots) > 2 and counts.min() < least:
        at = int(counts.argmin())
        knot, count, knots, counts = knots[at], counts[at], np.delete(knots, at), np.delete(counts, at)
        position = np.interp(knot, knots, np.arange(len(knots)))
        counts = counts + count * np.maximum(1 - np.abs(np.arange(len(knots)) - position), 0)
    return knots, counts
