"""The requests by which the sites agree on the columns and their encoding."""

from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.intent import TRAINING
from fedelm.federation.protocol.limits import CODES, LARGE, MAX_EDGES, MEDIUM, at_most, sound
from fedelm.tables.description import Description
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

CASE_BINS = 1024

_SPLIT = (
    checks.counted_rows,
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


@dataclass(frozen=True)
class CellCounts:
    rows: Array
    """Training, held-out and skipped rows."""
    classes: Array
    """The training rows of each class."""
    cells: Array
    """For each possible input and then each target: the training rows with a value, and with each code."""


@declare(
    reveals="The counts of rows, classes, levels and filled cells, and of each number's 0s, 1s and 2s.",
    narrow=("cells",),
    max_bytes=LARGE,
    release=_SPLIT,
)
@dataclass(frozen=True)
class CountCells(ColumnPass):
    """Before any value is summed, to learn which sums would cover only a few rows."""

    cells: bool = True

    def blank(self) -> CellCounts:
        return CellCounts(*zeros(3, len(self.schema.classes), (self.columns * self.cells, 1 + len(CODES))))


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


@declare(
    reveals="The counts of rows, classes and filled cells, each column's mean and order of magnitude, and a"
    " checksum of the targets.",
    max_bytes=LARGE,
    release=_SPLIT,
)
@dataclass(frozen=True)
class SumColumns(ColumnPass):
    withheld: tuple[int, ...] = field(default=(), compare=False)
    """The possible inputs that count as empty, here and in the spreads and histograms that follow."""

    def blank(self) -> ColumnSums:
        columns = self.columns
        return ColumnSums(*zeros(3, columns, columns, len(self.schema.classes), (2, columns), 1))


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


@declare(reveals="Histograms of each target around its median.", max_bytes=LARGE)
@dataclass(frozen=True)
class CountTargets:
    """For robust losses, which centre and scale the targets by quantiles."""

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

    def blank(self) -> ClassSums:
        return ClassSums(np.zeros((max(self.groups) + 1, len(self.encoding.inputs))))

    def check(self) -> None:
        sound(len(self.groups) == len(self.encoding.schema.classes) > 0)
        sound(all(0 <= group < len(self.groups) for group in self.groups))
