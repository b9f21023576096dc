"""One site's weighted statistics of every possible input and every target, gathered in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Indices, Mask, ratio
from fedelm.features.encoding import Expansion, possible_inputs
from fedelm.features.extremes import TAIL
from fedelm.tables.schema import Rows, Schema

SAMPLE_ROWS = 512
CLEAR, CLEAR_ERRORS = 0.15, 3.0
"""An input clearly goes with the target at this correlation, if that is so many standard errors."""


@dataclass(frozen=True, eq=False)
class Quantity:
    """A column of numbers, with some of its values."""

    name: str
    place: int
    """Among the possible inputs and then the targets."""
    target: bool
    sample: Array
    tails: Array


def _of_values(values: Array, weights: Array, weighted: Array) -> Array:
    """For each column: its weight, mean and squares about that; and the four sums of `ColumnStatistics`."""
    absent, zeros = np.isnan(values), np.count_nonzero(values == 0, axis=0)
    values[absent] = 0
    present, products = weights @ ~absent, weighted @ values
    means = ratio(weights @ values, present)
    values -= means
    values[absent] = 0
    squares = weights @ np.square(values, out=values)
    return np.array([present, means, squares, np.sum(~absent, axis=0), zeros, products, weighted @ ~absent])


def _of_levels(levels: Indices, named: int, weights: Array, weighted: Array) -> Array:
    """The same for a category's indicators, without making those. The last marks a missing cell."""
    own = np.array([np.bincount(levels % (named + 2), each, named + 2) for each in (weights, None, weighted)])
    whole = own[:, :-1].sum(axis=1, keepdims=True) + own * (np.arange(named + 2) > named)
    means = ratio(own[0], whole[0])
    return np.array([whole[0], means, own[0] * (1 - means), whole[1], whole[1] - own[1], own[2], whole[2]])


class ColumnStatistics:
    """Blocks are merged by Chan's update, which keeps the variance of a column that lies far from zero."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._inputs = schema, possible_inputs(schema)
        self._features = schema.number_features
        self._expand = Expansion(self._inputs[: 2 * len(schema.numbers)])
        self.present, self.means, self._squares = np.zeros((3, len(self._inputs) + len(schema.targets)))
        self.classes = np.zeros(len(schema.classes))
        self.inputs, self.labels = len(self._inputs), schema.classes
        self.filled, self.zeros, self._products, self._beside = np.zeros((4, len(self.means)))
        """The rows with a value, and with 0. Then sums of the last target: times a value, and beside one."""
        self._loners, self._groups = 0, np.zeros(0)
        """The rows that are a person each, and as many of the other people as can bear on `CLEAR`."""
        self._tails = np.full((2, TAIL, len(schema.numbers) + len(schema.targets)), np.inf)
        """The lowest values, and the negatives of the highest."""
        self._sample, self._stride = self._tails[0, :0], 1
        """Evenly spaced rows of the numbers and the targets, and their spacing."""

    def add(self, rows: Rows) -> None:
        weighted, first = rows.weights * rows.targets[:, -1:].sum(axis=1), 2 * len(self._schema.numbers)
        dense = _of_values(np.hstack([self._expand(rows), rows.targets]), rows.weights, weighted)
        levels = (
            _of_levels(column, len(feature.levels), rows.weights, weighted)
            for column, feature in zip(rows.levels.T, self._schema.categories, strict=True)
        )
        present, means, squares, *others = np.hstack([dense[:, :first], *levels, dense[:, first:]])
        for total, more in zip((self.filled, self.zeros, self._products, self._beside), others, strict=True):
            total += more
        share, shift = ratio(present, self.present + present), means - self.means
        self._squares += squares + self.present * share * shift**2
        self.means += share * shift
        self.present += present
        if self._schema.task == "classification":
            labels = rows.targets[:, 0].astype(np.intp)
            self.classes += np.bincount(labels, rows.weights, len(self.classes))
        self._loners += int(np.sum(rows.person == 0))
        self._groups = np.union1d(self._groups, rows.person[rows.person > 0])[:SAMPLE_ROWS]
        self._add_sample(np.hstack([rows.numbers, rows.targets]))

    def _add_sample(self, values: Array) -> None:
        for tail, signed in zip(self._tails, (values, -values), strict=True):
            further = signed[(signed < tail[-1]).any(axis=1)]
            tail[:] = np.sort(np.vstack([tail, further]), axis=0)[:TAIL]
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

    @property
    def deviations(self) -> Array:
        return np.sqrt(ratio(self._squares, self.present))

    @property
    def people(self) -> Array:
        """Those with a value. Chance goes by them, since a column may be the same in all a person's rows."""
        return np.minimum(self.filled, self._loners + len(self._groups))

    @property
    def comparable(self) -> Mask:
        """The levels, the quantities and the targets. Gaps and times differ between sound sites."""
        numbers = [column.place for column in self.quantities(classes=True)]
        levels = [at for at, item in enumerate(self._inputs) if item.role == "level"]
        return np.isin(np.arange(len(self.means)), numbers + levels)

    @property
    def directions(self) -> Array:
        """For a single output, 1 or -1 for each input that clearly rises or falls with it. Otherwise 0."""
        covariances = ratio(self._products - self.means * self._beside, self.present)
        correlations = ratio(covariances, self.deviations * self.deviations[-1])
        clear = np.abs(correlations) > np.maximum(CLEAR, CLEAR_ERRORS / np.sqrt(np.maximum(self.people, 1)))
        clear &= self.comparable & (np.minimum(self.people, self.people[-1]) >= 30)
        clear[-1] = False
        return np.where(
            clear & (self._schema.outputs == len(self._schema.targets) == 1), np.sign(correlations), 0
        )

    def quantities(self, classes: bool = False) -> Iterator[Quantity]:
        """The numbers and the numeric targets. With `classes`, a class target too, by its labels' places."""
        schema = self._schema
        numbers = [
            (self._features[item.column], at, item.column)
            for at, item in enumerate(self._inputs)
            if item.role == "number"
        ]
        places = [(feature.name, at, column) for feature, at, column in numbers if feature.kind == "number"]
        for at, name in enumerate(schema.targets if classes or schema.task == "regression" else ()):
            places.append((name, self.inputs + at, len(schema.numbers) + at))
        for name, place, column in places:
            sample, tails = self._sample[:, column], (self._tails[:, :, column] * [[1], [-1]]).ravel()
            yield Quantity(
                name, place, place >= self.inputs, sample[~np.isnan(sample)], tails[np.isfinite(tails)]
            )

    def too_large(self, limit: float) -> Iterator[tuple[str, float]]:
        """The columns whose sum of squares reaches the limit, each with its most extreme value."""
        for column in self.quantities():
            if not self._squares[column.place] < limit:
                yield column.name, float(max(column.tails, key=abs))


def weight_below(rows: Rows, edges: Array) -> Array:
    """For each target and each of its edges, the weight of the rows at or below the edge."""
    return np.array(
        [rows.weights @ (values[:, None] <= own) for values, own in zip(rows.targets.T, edges, strict=True)]
    )
