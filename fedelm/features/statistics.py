"""One site's weighted statistics of every possible input and every target, gathered in one pass."""

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.features.encoding import Expansion, possible_inputs
from fedelm.tables.schema import Rows, Schema

SCALE_MISMATCH = 50.0
"""A column is out of scale beyond this ratio to the other sites' geometric mean. It catches metres beside
centimetres, and leaves alone the two sites that agree when a third is off by a thousand."""


class ColumnStatistics:
    """Blocks are merged by Chan's update, which keeps the variance of a column that lies far from zero."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._inputs = schema, possible_inputs(schema)
        self._expand = Expansion(self._inputs)
        self.present, self.means, self._squares = np.zeros((3, len(self._inputs) + len(schema.targets)))
        self.classes = np.zeros(len(schema.classes))

    def add(self, rows: Rows) -> None:
        values = np.hstack([self._expand(rows), rows.targets])
        absent = np.isnan(values)
        present = rows.weights @ ~absent
        values[absent] = 0
        means = ratio(rows.weights @ values, present)
        values -= means
        values[absent] = 0
        squares = rows.weights @ np.square(values, out=values)
        share, shift = ratio(present, self.present + present), means - self.means
        self._squares += squares + self.present * share * shift**2
        self.means += share * shift
        self.present += present
        if self._schema.task == "classification":
            self.classes += np.bincount(rows.targets[:, 0].astype(np.intp), rows.weights, len(self.classes))

    def squares_about(self, means: Array) -> Array:
        return self._squares + self.present * (self.means - means) ** 2

    @property
    def magnitudes(self) -> Array:
        size = np.sqrt(ratio(self._squares, self.present) + self.means**2)
        return np.array([np.log(np.where(size > 0, size, 1)), size > 0], dtype=float)

    def out_of_scale(self, pooled_magnitudes: Array) -> list[str]:
        """The numeric columns that differ from the other sites' as grams do from kilograms."""
        here, there = self.magnitudes, pooled_magnitudes - self.magnitudes
        odd = (here[1] * there[1] > 0) & (np.abs(here[0] - ratio(*there)) > np.log(SCALE_MISMATCH))
        numbers = self._schema.numbers
        names = [numbers[i.column] if i.role == "number" else None for i in self._inputs]
        names += (
            self._schema.targets if self._schema.task == "regression" else [None] * len(self._schema.targets)
        )
        return [name for name, flagged in zip(names, odd, strict=True) if name and flagged]


def weight_below(rows: Rows, edges: Array) -> Array:
    """For each target and each of its edges, the weight of the rows at or below the edge."""
    order = np.argsort(rows.targets, axis=0)
    below = np.vstack([np.zeros(len(edges)), np.cumsum(rows.weights[order], axis=0)])
    return np.array(
        [
            below[np.searchsorted(rows.targets[order[:, t], t], edges[t], side="right"), t]
            for t in range(len(edges))
        ]
    )
