"""The columns that the trees split on, each cut into at most 256 bins."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.errors import require
from fedelm.forest.compiled import compiled

EDGES = 255
BEYOND = 1e300
"""Fills up a column that has fewer edges."""
FARTHEST = 1e30
"""Inputs are clipped here. One that overflowed would spoil every weighted sum, even where its weight is 0."""


@dataclass(frozen=True, eq=False)
class Lookup:
    """A table for each of some inputs that hold a level's code. The tables lie end to end."""

    inputs: Whole
    starts: Whole
    table: Array

    def places(self, X: Array) -> Indices:
        """Rows x tables."""
        return np.asarray(self.starts + X[:, self.inputs], np.intp)

    def __call__(self, X: Array) -> Array:
        return self.table[self.places(X)]


@dataclass(frozen=True, eq=False)
class Binning:
    """First come some inputs as they are, then weighted sums of the inputs, and then looked-up values."""

    inputs: Whole
    directions: Array
    """Inputs x sums. Over a category's indicators, such a sum puts the levels in an order."""
    lookup: Lookup
    edges: Array
    """Columns x `EDGES`. A value's bin is the number of edges below it."""

    def values(self, X: Array) -> Array:
        X = np.clip(X, -FARTHEST, FARTHEST)
        return np.hstack([X[:, self.inputs], X[:, : len(self.directions)] @ self.directions, self.lookup(X)])

    def __call__(self, X: Array) -> Whole:
        values = self.values(X)
        require(self.edges.shape == (values.shape[1], EDGES), "A forest's columns differ from its edges.")
        bins = np.zeros(values.shape, np.uint8)
        _search(np.array(values.T, float, order="C"), np.array(self.edges, float, order="C"), bins)
        return bins

    @property
    def ranges(self) -> Whole:
        """Each column's first and last bin."""
        last = np.sum(self.edges < BEYOND, axis=1)
        return np.column_stack([0 * last, last]).astype(np.uint8)


def padded(edges: Array) -> Array:
    return np.append(edges, np.full(EDGES - len(edges), BEYOND))


@compiled
def _search(values: Array, edges: Array, bins: Whole) -> None:
    """By halving, without a branch."""
    for column in range(len(values)):
        for row in range(len(bins)):
            below = 0
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                below += step * (edges[column, np.uint8(below + step - 1)] < values[column, row])
            bins[row, column] = below
