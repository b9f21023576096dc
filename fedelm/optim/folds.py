"""Which rows train, validate and are held back. Only a row's hash decides, never the site that holds it."""

from enum import Enum

import numpy as np

from fedelm.arrays import Array, Indices, Mask

SLICES = 5
"""The validation rows come in this many slices, whose scores give a standard error."""
PARTS = SLICES + 1
"""The slices, and then the rows that always train."""


class Folds(Enum):
    NONE = "none"
    """One problem, which trains on every row."""
    CROSS = "cross"
    """Five problems; each leaves out one slice, a fifth of the rows."""
    SPLIT = "split"
    """One problem, which leaves out all slices; together they are a fifth of the rows."""

    @property
    def parts(self) -> range:
        """The parts that can hold rows."""
        return range(SLICES if self is Folds.NONE else 0, SLICES if self is Folds.CROSS else PARTS)

    @property
    def shares(self) -> Array:
        """The share of the training rows that each part can expect."""
        in_slice = {Folds.NONE: 0, Folds.CROSS: 1 / SLICES, Folds.SPLIT: 1 / SLICES**2}[self]
        return np.array([*[in_slice] * SLICES, 1 - SLICES * in_slice])

    @property
    def trains(self) -> Mask:
        """Problems x parts: whether the problem trains on the part."""
        return ~np.eye(SLICES, PARTS, dtype=bool) if self is Folds.CROSS else np.arange(PARTS)[None] == SLICES

    def left_out(self, parts: Indices, values: Array) -> Array:
        """Of values for rows x problems, each row's under the problem that is scored on it."""
        return np.asarray(values[np.arange(len(values)), parts % len(self.trains)])

    def part_of(self, draw: Array, holdout: float) -> Indices:
        if self is Folds.NONE:
            return np.full(len(draw), SLICES)
        place = (draw - holdout) / (1 - holdout) * (SLICES if self is Folds.CROSS else SLICES**2)
        return np.minimum(place.astype(np.intp), self.parts[-1])


def by_slice(parts: Indices, values: Array) -> Array:
    """The total of each slice of validation rows."""
    return np.bincount(parts, values, PARTS)[:SLICES].astype(float)
