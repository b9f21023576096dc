"""What a study asks beside training.

Shapes: m outputs; G groups of rows, which are all of them and then any classes; N columns of numbers.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import Extra, Use, declare
from fedelm.federation.protocol.columns import CellCounts, Counting, measures
from fedelm.federation.protocol.limits import (
    LARGE,
    MAX_CODES,
    MAX_EDGES,
    MEDIUM,
    at_most,
    check_texts,
    sound,
)
from fedelm.federation.protocol.scoring import Scoring, without_targets
from fedelm.model.network import Model
from fedelm.optim.folds import SLICES
from fedelm.tables.conditions import Condition
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

MAX_CONDITIONS = 100
MAX_SETTINGS = 2**20

CHECKED_LABELS = 32
_BATCH = ("train", "evaluate", "describe", "explain")


# Some of the rows


def _check_conditions(conditions: tuple[Condition, ...]) -> None:
    check_texts([condition.column for condition in conditions], MAX_CONDITIONS, "conditions")
    for condition in conditions:
        check_texts(condition.values, MAX_CODES, "values in a condition")
        sound(len(condition.values) == 1 or not condition.orders)


def _kept_and_excluded(case: checks.Case) -> list[float]:
    """To keep none is to keep too few."""
    return [case.answer.rows[-1] or 1, *(() if case.facts.cohort else case.answer.rows)]


@dataclass(frozen=True)
class Chosen:
    rows: Array
    """Those that each condition excludes in its turn, and then those that are left."""
    known: Array
    """For each of the request's `labels`, 1 if the site has at least `FEWEST` rows with it."""


@declare(
    reveals="The number of rows that each condition excludes, and of sites with 5 rows of each label that it "
    "lists. The totals that follow cover only the other rows.",
    grant="allow_where",
    max_bytes=MEDIUM,
    serves=_BATCH,
    release=(checks.cut(_kept_and_excluded, "that --where keeps or excludes", "Change --where"),),
    alone=True,
)
@dataclass(frozen=True)
class ChooseRows:
    """From here on, the site has only the rows that meet all the conditions."""

    columns: ColumnOptions
    conditions: tuple[Condition, ...]

    @property
    def labels(self) -> list[Condition]:
        """One condition for each of the first labels whose misspelling would pass unnoticed."""
        lists = (each for each in self.conditions if each.operator == "!=" or len(each.values) > 1)
        return [Condition(each.column, "=", (value,)) for each in lists for value in each.values][
            :CHECKED_LABELS
        ]

    def blank(self) -> Chosen:
        return Chosen(*zeros(len(self.conditions) + 1, len(self.labels)))

    def check(self) -> None:
        _check_conditions(self.conditions)


@dataclass(frozen=True)
class Divided:
    rows: Array
    """Those up to the time, after it, and without one."""
    recent: Array
    """Of the first kind, those that lie at most each span before it."""


@declare(
    reveals="The number of rows before and after a time, and a histogram of the earlier rows' times.",
    grant="allow_time_split",
    max_bytes=MEDIUM,
    serves=("train",),
    release=(checks.sides(lambda case: case.answer.rows[:2]),),
    alone=True,
)
@dataclass(frozen=True)
class SplitByTime:
    """From here on, the later rows are the holdout, and the latest of the others validate."""

    columns: ColumnOptions
    later: Condition
    spans: Array
    """Rising lengths of time. The first `periods` of them end the periods of the validation rows."""
    periods: int = 0

    def blank(self) -> Divided:
        return Divided(*zeros(3, len(self.spans)))

    def check(self) -> None:
        _check_conditions((self.later,))
        sound(self.later.operator == ">", self.spans.ndim == 1)
        sound(0 <= self.periods <= min(SLICES, len(self.spans)), bool(np.all(np.diff(self.spans) >= 0)))
        at_most(len(self.spans), MAX_EDGES, "edges in a histogram")


# The cohort


_of_cohort = partial(
    declare,
    grant="allow_describe",
    serves=_BATCH,
    release=(checks.rows(lambda case: case.answer.rows[0]),),
    alone=True,
)


@_of_cohort(
    reveals="The rows and people with each level, gap and usual value, overall and in each class.",
    narrow=("numbers", "levels"),
)
@dataclass(frozen=True)
class CountCohort(Counting):
    """A count by class gives the outcomes of a cell's people, so cells and classes of a few are joined."""

    schema: Schema
    in_rows: bool = False
    classes: tuple[int, ...] = ()
    """To count by class too: the class in which each class's rows count."""
    levels: tuple[int, ...] = ()
    """Likewise for each of `CellCounts.levels`, within the classes."""
    withheld: tuple[int, ...] = ()
    """The numbers whose values are not counted within the classes."""
    rare_codes: tuple[tuple[int, int], ...] = ()
    """Each is a number and a code that counts there as any other value."""

    def blank(self) -> CellCounts:
        return self.counts(self.schema, 1 + len(self.classes))

    def check(self) -> None:
        sound(len(self.classes) in (0, len(self.schema.classes)))
        sound(len(self.levels) == self.blank().levels.shape[1] * bool(self.classes))
        sound(all(0 <= at < len(own) for own in (self.classes, self.levels) for at in own))
        sound(all(0 <= at < measures(self.schema) for at in (*self.withheld, *dict(self.rare_codes))))


@dataclass(frozen=True)
class Tabulated:
    rows: Array
    moments: Array
    """G x N x 2: the sums of the distances from the centres, and of their squares."""
    below: Array
    """The counts of the values that are at most each edge."""


@_of_cohort(
    reveals="Each column's mean and variance, and histograms around its quantiles, overall and by class.",
    narrow=("below",),
)
@dataclass(frozen=True)
class Tabulate:
    schema: Schema
    wanted: Array
    """G x N: 1 for the cells to sum. Those of a few people would show them."""
    centres: Array | None = None
    edges: Array | None = None
    """G x N x edges."""
    once: bool = False
    """Whether only each person's first row counts."""

    def blank(self) -> Tabulated:
        moments = 0 if self.centres is None else (*self.wanted.shape, 2)
        return Tabulated(*zeros(1, moments, 0 if self.edges is None else self.edges.shape))

    def check(self) -> None:
        shape = self.wanted.shape
        sound(shape in [(groups, measures(self.schema)) for groups in (1, 1 + len(self.schema.classes))])
        sound(self.centres is None or self.centres.shape == shape)
        if self.edges is not None:
            sound(self.edges.shape[:-1] == shape)
            at_most(self.edges.shape[2], 8 * MAX_EDGES, "edges in a histogram")


@dataclass(frozen=True)
class Unevenness:
    squares: Array
    """The site's weight times the squared distance of each missing share from the pooled one."""
    narrow: Array
    """For each possible input and then each target, 1 if its variance at the site is at most the bar."""


@declare(
    reveals="How far the share of each column's missing cells varies between the sites, and at how many a "
    "column hardly varies.",
    grant="allow_units",
    limits=lambda request: sound(request.means.ndim == request.bars.ndim == 1),
    narrow=("squares", "narrow"),
    max_bytes=LARGE,
    serves=("train",),
)
@dataclass(frozen=True)
class CompareGaps:
    means: Array
    """Those of all possible inputs. Only the ones that flag a missing cell are compared."""
    bars: Array

    def blank(self) -> Unevenness:
        return Unevenness(np.zeros_like(self.means), np.zeros_like(self.bars))


# A finished model


@dataclass(frozen=True)
class Appraisal:
    rows: Array
    totals: Array
    """m x 3: the sums of the errors and of their squares, and the rows that their intervals cover."""
    groups: Array
    """m x 3 x groups: their rows, and the sums of their predictions and of their outcomes."""
    fits: Array
    """m x lines x 5: the log likelihood's gradient in a line's intercept and slope, and its curvature."""


@declare(
    reveals="The total error, and the totals of predictions and outcomes in up to ten groups by prediction.",
    grant="allow_calibration",
    extras={"fits": Extra("The gradient and curvature of a calibration line.", "allow_calibration")},
    serves=("train", "evaluate"),
    release=(checks.scored(lambda case: case.answer.rows[0]),),
    alone=True,
)
@dataclass(frozen=True)
class Appraise(Scoring):
    """On the rows that `Score` takes. A prediction is a probability, or a value in the target's units."""

    edges: Array
    """m x the predictions that lie between the groups."""
    lines: Array
    """m x lines x (intercept, slope), on the log odds."""

    def blank(self) -> Appraisal:
        m, groups = len(self.edges), self.edges.shape[1] + 1
        return Appraisal(*zeros(1, (m, 3), (m, 3, groups), (m, self.lines.shape[1], 5)))

    def check(self) -> None:
        super().check()
        outputs = self.model.schema.outputs
        sound(self.edges.shape[:-1] == (outputs,), self.edges.shape[1] < 10)
        sound(self.lines.shape[::2] == (outputs, 2) and self.lines.shape[1] <= 2)
        sound(bool(self.model.sharpness) or (self.model.schema.task == "regression" and not self.lines.size))


@dataclass(frozen=True)
class Setting:
    """Values to give every row, in columns of `Rows.numbers` or of `Rows.levels`. None is a gap."""

    of_numbers: bool
    columns: tuple[int, ...]
    values: tuple[float | None, ...]

    def fits(self, schema: Schema) -> bool:
        width = len(schema.number_features if self.of_numbers else schema.categories)
        known = all(self.of_numbers if value is None else math.isfinite(value) for value in self.values)
        placed = all(0 <= column < width for column in self.columns)
        return known and placed and len(self.columns) == len(self.values)


@dataclass(frozen=True)
class Explained:
    rows: Array
    """All of them, and those in the sample."""
    shifts: Array
    """For each feature, the sum over the sample of how far it moves a row's scores."""
    predictions: Array
    """Settings x m: the sums of the sample's predictions."""


@declare(
    reveals="The mean prediction when a column is set to each of some values, and how far each column moves "
    "a row's score on average.",
    grant="allow_explain",
    uses=lambda request: Use(without_targets(request.model.schema), request.model.neurons_kept),
    serves=("train", "evaluate", "explain"),
    release=(checks.rows(lambda case: case.answer.rows[0]), checks.parts(lambda case: case.answer.rows[1:])),
)
@dataclass(frozen=True)
class Explain:
    model: Model
    settings: tuple[Setting, ...]
    share: float
    """That of the rows in the sample, which their hashes choose."""

    def blank(self) -> Explained:
        schema = self.model.schema
        return Explained(*zeros(2, len(schema.features), (len(self.settings), schema.outputs)))

    def check(self) -> None:
        at_most(len(self.settings), MAX_SETTINGS, "values to try")
        sound(0 < self.share <= 1, all(setting.fits(self.model.schema) for setting in self.settings))
