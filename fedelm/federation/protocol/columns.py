"""The requests by which the sites agree on the columns and their encoding."""

from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.intent import TRAINING
from fedelm.federation.protocol.limits import CODES, LARGE, MAX_EDGES, MEDIUM, at_most, sound
from fedelm.noise import Blur
from fedelm.optim.folds import SLICES
from fedelm.tables.description import Description
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

CASE_BINS = MARKS = 1024

_PARTS = (
    checks.parts(lambda case: [case.facts.training_rows, *case.answer.rows[:2]]),
    checks.sides(lambda case: case.answer.rows[:2] if case.facts.timed else ()),
)


@declare(
    reply=Description,
    reveals="The names and kinds of the site's columns, the names of its levels and classes, and the causes"
    " of its doubts, unmasked.",
    max_bytes=MEDIUM,
    serves=(*TRAINING, "describe"),
)
@dataclass(frozen=True)
class Describe:
    """Asks for a `Description`: column names and kinds, levels and, once the task is set, classes.

    In a stream's update the site describes only the target, by its classes.
    """

    columns: ColumnOptions


@dataclass(frozen=True)
class ColumnPass:
    """A request that fixes the conversation's columns and training rows."""

    schema: Schema
    holdout: float

    @property
    def columns(self) -> int:
        return len(possible_inputs(self.schema)) + len(self.schema.targets)

    def check(self) -> None:
        sound(bool(self.schema.targets), 0 <= self.holdout < 1)


@dataclass(frozen=True)
class CellCounts:
    """Of people. G groups are everyone and then any classes; N numbers end with any numeric targets."""

    rows: Array
    """These are rows: those counted, held out and skipped."""
    zeros: Array
    """Likewise, 2 x N: those with 0, and with any value."""
    groups: Array
    classes: Array
    folds: Array
    """The last is the holdout."""
    numbers: Array
    """G x N x (with a value, with a gap, with another value than the usual one, with each of `CODES`)."""
    levels: Array
    """G x the categories' levels, each category's followed by any other value and by none."""
    shared: Array
    """G x N x (1, and the value), if `FEWEST` of the site's first people have the same one."""


@dataclass(frozen=True, kw_only=True)
class Counting:
    """Before any value is summed, to learn which sums would cover only a few people."""

    cells: bool = True
    usual: Array | None = None
    """G x N: the value that most people may share."""

    def counts(self, schema: Schema, groups: int = 1) -> CellCounts:
        shape, levels = (
            (groups * self.cells, measures(schema)),
            sum(len(c.levels) + 2 for c in schema.categories),
        )
        sound(self.usual is None or self.usual.shape == shape)
        cells = (*shape, 3 + len(CODES)), (shape[0], levels), (*shape, 2)
        parts = groups, len(schema.classes), SLICES + 1
        return CellCounts(*zeros(3, (2, shape[1] * self.cells), *parts, *cells))


def measures(schema: Schema) -> int:
    return len(schema.numbers) + (0 if schema.classes else len(schema.targets))


@declare(
    reveals="The people in each class, fold and level, with each gap, and without a column's usual value.",
    narrow=("numbers", "levels"),
    max_bytes=LARGE,
    release=(checks.rows(lambda case: case.answer.rows[:2].sum()), *_PARTS),
)
@dataclass(frozen=True)
class CountCells(ColumnPass, Counting):
    held: bool = False
    """Whether to count the held-out people, in place of those who train."""
    returned: tuple[int, ...] = ()
    """The classes whose held-out people train from here on."""

    def blank(self) -> CellCounts:
        return self.counts(self.schema)

    def check(self) -> None:
        super().check()
        self.blank()


@dataclass(frozen=True)
class ColumnSums:
    rows: Array
    """Training, held-out and skipped rows."""
    present: Array
    """The weight of the training rows that have a value, for each possible input and then each target."""
    totals: Array
    """The weighted sum of those values."""
    classes: Array
    """The weight of each class."""
    magnitudes: Array
    """Two rows: the logarithm of each column's root mean square, and 1 where the column has one."""
    checksum: Array
    """The sum of a hash of each row and its targets, by which a checkpoint notices changed labels."""
    marks: Array
    """Each site adds 1 in four places, which a hash of all its rows chooses."""


@declare(
    reveals="The counts of rows, classes and filled cells, each column's mean and order of magnitude, and a"
    " checksum of the targets.",
    max_bytes=LARGE,
    release=(checks.counted_rows, *_PARTS),
)
@dataclass(frozen=True)
class SumColumns(ColumnPass):
    withheld: tuple[int, ...] = field(default=(), compare=False)
    """The possible inputs that count as empty, here and in the spreads and histograms that follow."""
    folds: tuple[int, ...] = field(default=tuple(range(SLICES)), compare=False)
    """The fold in which each fold's rows count. One of a few people would show them, so it joins another."""

    def blank(self) -> ColumnSums:
        columns = self.columns
        return ColumnSums(*zeros(3, columns, columns, len(self.schema.classes), (2, columns), 1, MARKS))


@dataclass(frozen=True)
class Deviations:
    squares: Array
    """The weighted sums of squared distances from the pooled means."""


@declare(
    reveals="Each column's variance.", limits=lambda request: sound(request.means.ndim == 1), max_bytes=LARGE
)
@dataclass(frozen=True)
class SumDeviations:
    means: Array

    def blank(self) -> Deviations:
        return Deviations(np.zeros_like(self.means))


@dataclass(frozen=True)
class TargetCounts:
    below: Array
    """The weight of the training rows whose target is at most each edge."""


@declare(
    reveals="Histograms of each target around its median, and its share below 0, 1 and 100.", max_bytes=LARGE
)
@dataclass(frozen=True)
class CountTargets:
    """For a target's natural range, and for robust losses, which centre and scale it by quantiles."""

    edges: Array
    """Targets x edges."""

    def blank(self) -> TargetCounts:
        return TargetCounts(np.zeros_like(self.edges))

    def check(self) -> None:
        sound(self.edges.ndim == 2)
        at_most(self.edges.shape[1], MAX_EDGES, "edges in a histogram")


@dataclass(frozen=True)
class CaseCounts:
    histograms: Array
    """Classes x `CASE_BINS`: the weight of the training rows, by their hash."""


@declare(
    reveals="Each class's weight in 1,024 bins of the rows' hashes.",
    grant="allow_relevance",
    limits=lambda request: sound(2 <= request.classes <= MAX_CLASSES),
)
@dataclass(frozen=True)
class CountCases:
    """Before `SumClasses`, to learn which classes have enough distinct rows for it."""

    classes: int

    def blank(self) -> CaseCounts:
        return CaseCounts(np.zeros((self.classes, CASE_BINS)))


@dataclass(frozen=True)
class ClassSums:
    totals: Array
    """Groups x inputs: the weighted sum of the encoded training rows in each group of classes."""


@declare(
    reveals="Each input's mean in each class, with a class of under 10 distinct rows joined to another.",
    grant="allow_relevance",
    narrow=("totals",),
)
@dataclass(frozen=True)
class SumClasses:
    """For a classifier with many inputs, whose hidden layer favours those that separate the classes."""

    encoding: Encoding
    groups: tuple[int, ...]
    """The group of each class. No rare class is alone in one."""
    blur: Blur | None = None
    limits: Array | None = None
    """No value of an input counts for more, so that the noise covers it."""

    def blank(self) -> ClassSums:
        return ClassSums(np.zeros((max(self.groups) + 1, len(self.encoding.inputs))))

    def check(self) -> None:
        sound(len(self.groups) == len(self.encoding.schema.classes) > 0)
        each = self.limits, self.blur.sizes if self.blur else None
        sound(all(own is None or own.shape == (len(self.encoding.inputs),) for own in each))
        sound(all(0 <= group < len(self.groups) for group in self.groups))
