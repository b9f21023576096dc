"""From parsed rows to the matrices X and T, with statistics that the sites pooled."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import require
from fedelm.tables.schema import MISSING, Rows, Schema

CONSTANT = 1e-13
"""A value that is within this share of its column's mean differs from it by rounding alone."""

Role = Literal["number", "number missing", "level", "level missing", "code"]


@dataclass(frozen=True)
class Input:
    """One column of X: (value - centre) / spread, where a missing value is taken to be `mean`.

    `number` is a column of `Rows.numbers`. `level` is 1 where a column of `Rows.levels` has that level;
    the index after the named levels is "other". The two `missing` roles are 1 where the cell is missing.
    `code` stands for all the levels of a category that has many: 1 plus a named level's index, or else 0.
    Its `level` is the number of those.
    """

    role: Role
    column: int
    level: int = 0
    mean: float = 0.0
    centre: float = 0.0
    spread: float = 1.0
    limit: float | None = None
    """A later time counts as this one, so that a trend does not run away."""
    reference: bool = False
    """Whether a linear model compares the column's other levels with this one."""

    @property
    def of_numbers(self) -> bool:
        """Whether `column` is one of `Rows.numbers`, and not of `Rows.levels`."""
        return self.role.startswith("number")


class Expansion:
    """Turns rows into the raw values of some inputs, with NaN where the value is missing."""

    def __init__(self, inputs: tuple[Input, ...]) -> None:
        self._count, self._roles = len(inputs), []
        for role in dict.fromkeys(item.role for item in inputs):
            own = [(at, item.column, item.level) for at, item in enumerate(inputs) if item.role == role]
            places, columns, levels = np.array(own).T.copy()
            self._roles.append((role, places, columns, levels[:, None].astype(np.int32)))

    def __call__(self, rows: Rows) -> Array:
        raw = np.empty((self._count, len(rows)))  # Filled by columns, as `Rows` is.
        numbers, levels = rows.numbers.T, rows.levels.T.astype(np.int32)
        for role, places, columns, level in self._roles:
            cells = (numbers if role.startswith("number") else levels).take(columns, axis=0)
            match role:
                case "number":
                    raw[places] = cells
                case "number missing":
                    raw[places] = np.isnan(cells)
                case "level":
                    raw[places] = cells == level
                    inputs, at = np.divmod(np.flatnonzero(cells == MISSING), len(rows))
                    raw[places[inputs], at] = np.nan
                case "code":
                    raw[places] = (cells + 1) * (cells < level)
                case "level missing":
                    raw[places] = cells == MISSING
        return raw.T


def possible_inputs(schema: Schema) -> tuple[Input, ...]:
    """Every input that the schema can give. Those that turn out constant are dropped later."""
    inputs: list[Input] = []
    for column in range(len(schema.numbers)):
        inputs += [Input("number", column), Input("number missing", column)]
    for column, feature in enumerate(schema.categories):
        inputs += [Input("level", column, level) for level in range(len(feature.levels) + 1)]
        inputs.append(Input("level missing", column))
    return tuple(inputs)


def feature_names(schema: Schema, inputs: tuple[Input, ...]) -> list[str]:
    """The feature behind each input."""
    numbers, categories = schema.number_features, schema.categories
    return [(numbers if item.of_numbers else categories)[item.column].name for item in inputs]


@dataclass(frozen=True)
class Encoding:
    schema: Schema
    inputs: tuple[Input, ...]
    target_centres: tuple[float, ...]
    target_spreads: tuple[float, ...]
    """With the centres, one per output. Only regression has other values than 0 and 1."""
    exposure: int | None = None
    """For counts, the column of `Rows.numbers` that each was taken over. It is not among the inputs."""
    ranges: tuple[tuple[float | None, float | None], ...] = ()
    """The natural ends of each regression target, in its own units."""
    closed: tuple[int, ...] = ()
    """The categories that have no input for an unknown level. It gets the mean of each of their inputs."""

    def __post_init__(self) -> None:
        numbers, categories = len(self.schema.numbers), len(self.schema.categories)
        consistent = len(self.target_centres) == len(self.target_spreads) == self.schema.outputs and all(
            0 <= item.column < (numbers if item.of_numbers else categories) and item.spread > 0
            for item in self.inputs
        )
        require(
            consistent
            and {*self.closed} <= {*range(categories)}
            and (self.exposure is None or 0 <= self.exposure < numbers),
            "The encoding does not match its schema.",
        )

    def features(self, rows: Rows) -> Array:
        """X: rows x inputs."""
        X = self._expansion(rows)
        means, centres, spreads = self._statistics
        for place, limit in self._limits:
            X[:, place] = np.minimum(X[:, place], limit)
        columns, others, owned = self._closed
        if np.count_nonzero(unknown := rows.levels.take(columns, axis=1) == others):
            at = np.flatnonzero(unknown.any(axis=1))
            X[at] = np.where(unknown[at] @ owned, np.nan, X[at])
        np.copyto(X, means, where=np.isnan(X))
        X -= centres
        X /= spreads
        return X

    def for_new_rows(self) -> "Encoding":
        """With `closed` set. A level that training never saw would otherwise pass for the reference."""
        levels = {(item.column, item.level) for item in self.inputs if item.role == "level"}
        ends = [len(feature.levels) for feature in self.schema.categories]
        return replace(self, closed=tuple(sorted({at for at, _ in levels if (at, ends[at]) not in levels})))

    def targets(self, rows: Rows) -> Array:
        """T: rows x outputs. Classes are coded -1 and +1."""
        if self.schema.task == "regression":
            centres, spreads = self._target_statistics
            T = rows.targets - centres
            T[np.abs(T) <= CONSTANT * np.abs(centres)] = 0
            return T / spreads
        if self.schema.task == "multilabel":
            return 2 * rows.targets - 1
        classes = np.arange(len(self.schema.classes))[-self.schema.outputs :]
        return np.where(rows.targets == classes, 1.0, -1.0)

    def offsets(self, rows: Rows) -> Array:
        """What is added to each row's scores: the logarithm of its exposure, or of its baseline hazard."""
        if self.exposure is None:
            return rows.baselines
        exposures = rows.numbers[:, self.exposure]
        require(
            np.all(exposures > 0),
            f"The exposure {self.schema.numbers[self.exposure]!r} is missing, zero or negative in some rows. "
            "Correct them or remove them; an exposure of 1 gives the rate.",
        )
        return np.log(exposures)

    def in_target_units(self, T: Array) -> Array:
        centres, spreads = self._target_statistics
        return T * spreads + centres

    def predicted(self, T: Array) -> Array:
        """In the targets' units, and not even rounding takes it out of their range."""
        return self.in_target_units(T).clip(*self.ends)

    def within_range(self, T: Array) -> Array:
        centres, spreads = self._target_statistics
        return T.clip(*(self.ends - centres) / spreads)

    @cached_property
    def ends(self) -> Array:
        """Two rows, infinite where a target has none."""
        ends = np.array(self.ranges or [(None, None)], dtype=float).T
        return np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)

    @cached_property
    def _target_statistics(self) -> tuple[Array, Array]:
        return np.array(self.target_centres), np.array(self.target_spreads)

    @cached_property
    def _limits(self) -> list[tuple[int, float]]:
        return [(place, item.limit) for place, item in enumerate(self.inputs) if item.limit is not None]

    @cached_property
    def _closed(self) -> tuple[Indices, Indices, Mask]:
        """Their columns, the index of an unknown level in each, and which inputs are theirs."""
        columns = np.array(self.closed, np.intp)
        others = np.array([len(self.schema.categories[column].levels) for column in columns], np.intp)
        return columns, others, columns[:, None] == [-1 if x.of_numbers else x.column for x in self.inputs]

    @cached_property
    def _expansion(self) -> Expansion:
        return Expansion(self.inputs)

    @cached_property
    def _statistics(self) -> Array:
        return (
            np.array([(item.mean, item.centre, item.spread) for item in self.inputs]).reshape(-1, 3).T.copy()
        )


def whole_categories(encoding: Encoding) -> set[int]:
    """Those that have an input for the level of every training row."""
    shares = np.zeros(len(encoding.schema.categories))
    for item in encoding.inputs:
        if item.role == "level":
            shares[item.column] += item.mean
    return set(np.flatnonzero(shares > 1 - 1e-9).tolist())


def reference_levels(encoding: Encoding) -> Mask:
    """The level of each whole category that a regression compares the others with: by default the first."""
    whole, chosen = whole_categories(encoding), {}
    for place, item in enumerate(encoding.inputs):
        if item.role == "level" and item.column in whole and (item.reference or item.column not in chosen):
            chosen[item.column] = place
    return np.isin(np.arange(len(encoding.inputs)), list(chosen.values()))


def label_of(schema: Schema, item: Input) -> tuple[str, str | None]:
    """An input's column, and the level that it marks if it is not a number."""
    name = schema.numbers[item.column] if item.of_numbers else schema.categories[item.column].name
    if item.role == "level":
        return name, (*schema.categories[item.column].levels, "(other)")[item.level]
    return name, None if item.role == "number" else "(missing)"
