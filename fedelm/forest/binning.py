"""The columns that the trees split on, each cut into at most 256 bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.errors import require
from fedelm.forest.compiled import compiled, worth_compiling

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

    def __call__(self, X: Array) -> Whole:
        """Rows x columns, laid out by column."""
        X = X.T.clip(-FARTHEST, FARTHEST)
        parts = [X.take(self.inputs, axis=0), self.directions.T @ X[: len(self.directions)]]
        values = np.concatenate(
            [*parts, self.lookup(X.T).T] if len(self.lookup.inputs) else parts, dtype=float
        )
        edges, bits = self._searched
        require(edges.shape == (len(values), EDGES), "A forest's columns differ from its edges.")
        if not worth_compiling(values.shape[1]):
            return np.asarray((edges[:, None] < values[:, :, None]).sum(axis=2, dtype=np.uint8).T)
        bins = np.empty(values.shape, np.uint8)
        _search(np.ascontiguousarray(values), edges, bits, bins)
        return bins.T

    @cached_property
    def _searched(self) -> tuple[Array, Whole]:
        """The edges, and for each column the bits that its last bin has."""
        return np.array(self.edges, float, order="C"), np.frexp(self.ranges[:, 1])[1]

    @property
    def ranges(self) -> Whole:
        """Each column's first and last bin."""
        last = np.sum(self.edges < BEYOND, axis=1)
        return np.column_stack([0 * last, last]).astype(np.uint8)


def padded(edges: Array) -> Array:
    return np.append(edges, np.full(EDGES - len(edges), BEYOND))


@compiled
def _search(values: Array, edges: Array, bits: Whole, bins: Whole) -> None:
    """By halving, without a branch. All rows take each step side by side."""
    for column in range(len(values)):
        found, sought = bins[column], values[column]
        found[:] = 0
        for bit in range(bits[column] - 1, -1, -1):
            ahead = edges[column, (1 << bit) - 1 :]
            for row in range(len(found)):
                found[row] = found[row] | np.uint8(ahead[found[row]] < sought[row]) << bit
