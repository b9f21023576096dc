"""One site's weighted statistics of every possible input and every target, gathered in one pass."""

import re
from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.features.encoding import Expansion, possible_inputs
from fedelm.tables.schema import Rows, Schema

SCALE_MISMATCH = 50.0
"""A column is out of scale beyond this ratio to the other sites' geometric mean. It catches metres beside
centimetres, and leaves alone the two sites that agree when a third is off by a thousand."""
PAIR_MISMATCH = 8.0
"""The same for a site that has one other to compare with, where no third can mislead it."""
UNIT_MISMATCH = 1.5
"""The same for a column that keeps well away from zero, such as a weight: it tells pounds from kilos."""
SWAMPED = 20.0
"""Extreme values swamp a column if its deviation is this many times that of its ordinary values."""
STANDS_OUT = 4.0
"""A value such as 999 is taken for a code if it lies this many ordinary deviations from all the others."""
SAMPLE_ROWS = 512


class ColumnStatistics:
    """Blocks are merged by Chan's update, which keeps the variance of a column that lies far from zero."""

    def __init__(self, schema: Schema, codes: tuple[int, ...] = ()) -> None:
        self._schema, self._inputs = schema, possible_inputs(schema)
        self._features = schema.number_features
        self._expand = Expansion(self._inputs)
        self.present, self.means, self._squares = np.zeros((3, len(self._inputs) + len(schema.targets)))
        self.classes = np.zeros(len(schema.classes))
        self._codes, self.cells = codes, np.zeros((len(self.means), 1 + len(codes)))
        self.class_rows = np.zeros(len(schema.classes))
        """Rows, not weights: those of each class and, in `cells`, those with a value and with each code."""
        self._extremes = np.full((2, len(schema.numbers) + len(schema.targets)), np.nan)
        self._sample, self._stride = self._extremes[:0], 1
        """Evenly spaced rows of the numbers and the targets, and their spacing."""

    def add(self, rows: Rows) -> None:
        values = np.hstack([self._expand(rows), rows.targets])
        absent = np.isnan(values)
        if self._codes:
            masks = ~absent, *(values == code for code in self._codes)
            self.cells += np.transpose([np.count_nonzero(mask, axis=0) for mask in masks])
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
            labels = rows.targets[:, 0].astype(np.intp)
            self.classes += np.bincount(labels, rows.weights, len(self.classes))
            self.class_rows += np.bincount(labels, minlength=len(self.classes))
        self._add_sample(np.hstack([rows.numbers, rows.targets]))

    def _add_sample(self, values: Array) -> None:
        for extreme, choose in zip(self._extremes, (np.fmin, np.fmax), strict=True):
            choose(extreme, choose.reduce(values, axis=0, initial=np.nan), out=extreme)
        self._sample = np.vstack([self._sample, values[:: self._stride]])
        while len(self._sample) > SAMPLE_ROWS:
            self._sample, self._stride = self._sample[::2], 2 * self._stride

    def empty(self, places: list[int]) -> None:
        self.present[places] = self.means[places] = self._squares[places] = 0

    def squares_about(self, means: Array) -> Array:
        return self._squares + self.present * (self.means - means) ** 2

    @property
    def magnitudes(self) -> Array:
        size = np.sqrt(ratio(self._squares, self.present) + self.means**2)
        return np.array([np.log(np.where(size > 0, size, 1)), size > 0], dtype=float)

    def _quantities(self) -> Iterator[tuple[str, int, int]]:
        """The name of each number and numeric target, its place among the inputs, and in the sample."""
        schema = self._schema
        for place, item in enumerate(self._inputs):
            if item.role == "number" and (feature := self._features[item.column]).kind == "number":
                yield feature.name, place, item.column
        for at, name in enumerate(schema.targets if schema.task == "regression" else ()):
            yield name, len(self._inputs) + at, len(schema.numbers) + at

    def too_large(self, limit: float) -> Iterator[tuple[str, float]]:
        """The columns whose sum of squares reaches the limit, each with its most extreme value."""
        for name, place, column in self._quantities():
            value = float(max(self._extremes[:, column], key=abs))
            if not self._squares[place] < limit:
                yield name, value

    def wild_values(self) -> Iterator[str]:
        """Warnings about values that look like codes, or that make up nearly all of a feature's spread."""
        deviations = np.sqrt(ratio(self._squares, self.present))
        for name, place, column in self._quantities():
            values = np.unique(np.append(self._sample[:, column], self._extremes[:, column]))
            if len(values := values[~np.isnan(values)]) < 3:
                continue
            # Of the distinct values, so that neither many zeros nor a frequent code can set the scale.
            middle = np.median(values)
            usual = 1.4826 * np.median(np.abs(values - middle))
            value, next_one = values[:2] if middle - values[0] > values[-1] - middle else values[:-3:-1]
            nines = bool(re.fullmatch(r"-?(9+(\.9+)?|99+[78])", f"{value:.12g}"))
            coded = nines and abs(value - next_one) > STANDS_OUT * usual
            # The only negative value of a quantity, again and again, as -200 is in a sensor's log.
            if values[0] <= -9 and values[1] >= 0 and np.sum(self._sample[:, column] == values[0]) > 1:
                value, coded = values[0], True
            # A target's outliers are what the robust losses are for.
            if coded or (deviations[place] > SWAMPED * usual and name not in self._schema.targets):
                yield (
                    f"Column {name!r} has extreme values, such as {value:.12g}, that make up much of its "
                    "spread and hide the differences between the others. If that is a code for a missing "
                    f"cell, pass --missing {f'{name}={value!s}'!r}."
                )

    def out_of_scale(self, pooled_magnitudes: Array) -> Iterator[str]:
        """Warnings about columns that differ from the other sites' as one unit does from another."""
        here, there = self.magnitudes, pooled_magnitudes - self.magnitudes
        others, deviations = ratio(*there), np.sqrt(ratio(self._squares, self.present))
        for name, place, _ in self._quantities():
            if not there[1, place]:
                continue
            apart, spread = abs(here[0, place] - others[place]), deviations[place]
            size, theirs = abs(self.means[place]), np.exp(others[place])
            narrow = 0 < spread < size / 2 and abs(theirs - size) > 2.5 * spread
            limit = UNIT_MISMATCH if narrow else PAIR_MISMATCH if there[1, place] == 1 else SCALE_MISMATCH
            if not self.present[place]:
                yield f"Column {name} is empty here, but not at the other sites: check its export."
            elif here[1, place] and apart > np.log(limit):
                scale = "a wholly different" if apart > np.log(SCALE_MISMATCH) else "a different"
                yield f"Column {name} is on {scale} scale from the other sites': check its unit."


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
