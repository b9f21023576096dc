"""The cells of an additive model, in which a private run counts its rows and keeps its weights.

Cell 0 holds every row. A number then has a cell for each knot, and one for a missing value: a value between
two knots is shared between them, the nearer taking more. A category has a cell for each level, one for any
other label and one for none. With a weight in each cell, a number's effect is a broken line.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.tables.schema import MISSING


@dataclass(frozen=True)
class Basis:
    knots: tuple[Array, ...]
    """For each number, one or more rising values."""
    levels: tuple[int, ...]
    """For each category, how many levels it has."""

    @property
    def columns(self) -> list[slice]:
        """The cells of each number, and then of each category."""
        sizes = [1, *(len(knots) + 1 for knots in self.knots), *(count + 2 for count in self.levels)]
        return [slice(*ends) for ends in pairwise(np.cumsum(sizes).tolist())]

    @property
    def size(self) -> int:
        return self.columns[-1].stop if self.knots or self.levels else 1

    def __call__(self, numbers: Array, levels: Indices) -> tuple[Indices, Array]:
        """The cells that each row lies in, and its share in each. No cell has two shares of one row."""
        places, shares = [np.zeros(len(numbers), np.intp)], [np.ones(len(numbers))]
        starts = iter(cells.start for cells in self.columns)
        for knots, values in zip(self.knots, numbers.T, strict=True):
            missing, start = np.isnan(values), next(starts)
            position = np.where(missing, len(knots), np.interp(values, knots, np.arange(len(knots))))
            position = np.clip(np.nan_to_num(position), 0, len(knots))
            lower = np.minimum(position.astype(np.intp), len(knots) - 1)
            places += [start + lower, start + lower + 1]
            shares += [1 - (position - lower), position - lower]
        for count, found in zip(self.levels, levels.T, strict=True):
            places.append(next(starts) + np.where(found == MISSING, count + 1, found))
            shares.append(shares[0])
        return np.column_stack(places), np.column_stack(shares)
