"""One exchange of the forest's growth.

Many trees are in flight, each at its own level. A level takes two exchanges: the first counts the people in
cells of some columns, and the second sums the gradients of cells that were joined until none is thin.
A finished tree takes two more: the sums of its leaves, and then their values. So each exchange adds one tree
to each fold.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Whole
from fedelm.forest.predictor import Trees

CELLS = 8
"""The most cells into which a node cuts a column."""
MAX_DEPTH, MAX_TRIES, MAX_NODES, DIRECTIONS = 16, 24, 2**16, 3
CLOSED = -1
MANY_OUTPUTS = 12
"""With so many, sums are long. So a node has fewer cells, and a leaf one curvature: each row's greatest."""


@dataclass(frozen=True, eq=False)
class Level:
    """Nodes whose rows are to be counted. The roots of new trees come last."""

    splits: Whole
    """For each node of the level two steps back: column, cut, and each child's place here or `CLOSED`."""
    folds: Whole
    """For each node, the fold whose rows its tree never sees."""
    roots: int
    tries: Whole
    """Nodes x tries x (column, start, width, cells): a row lies in the cell (bin - start) // width."""

    @property
    def cells(self) -> int:
        return int(self.tries[:, :, 3].sum())


@dataclass(frozen=True, eq=False)
class TreeSums:
    counts: Whole
    """Cells x (rows, and people if rows are grouped)."""
    cells: Whole
    """Joined cells x (curvature, and the gradient in each direction)."""
    leaves: Whole
    """Leaves x (gradients, and then curvatures)."""
    sizes: Array
    """Over all folds: the gradients' lengths, their squares, the curvatures, and the left-out rows' loss."""


@dataclass(frozen=True, eq=False)
class Advance:
    number: int
    values: Array
    """For the leaves that the last step summed. They are added to the scores before all else."""
    finished: Trees | None
    """The round whose leaves are to be summed."""
    level: Level
    grouped: bool
    joins: Whole
    """For each cell that the last step counted: 1 if it begins a joined cell, 0 if it continues one, and
    `CLOSED` if it is left out."""
    projection: Array
    """Outputs x directions. Splits are ranked on these few mixtures of the gradients."""
    units: Array
    """What 1 stands for in a sum of gradients, and in one of curvatures."""
    noises: Array
    """The deviation of the noise in each, if there is one output."""

    @property
    def deviations(self) -> tuple[Array, Array]:
        """Of the noise in each column of the cells and of the leaves, in units.

        A row's gradient spreads evenly over random directions. Of the outputs, it may move just two.
        """
        (gradient, curvature), (outputs, directions) = self.noises / self.units, self.projection.shape
        of_leaves = gradient / min(outputs**0.5, 2), curvature / outputs
        return (
            np.repeat([curvature, gradient / outputs**0.5], [1, directions]),
            np.repeat(of_leaves, [outputs, outputs if outputs < MANY_OUTPUTS else 1]),
        )

    def blank(self) -> TreeSums:
        outputs, directions = self.projection.shape
        shapes = (
            (self.level.cells, 1 + self.grouped),
            (np.count_nonzero(self.joins == 1), 1 + directions),
            (
                len(self.finished.values) if self.finished else 0,
                outputs + (outputs if outputs < MANY_OUTPUTS else 1),
            ),
        )
        counts, cells, leaves = (np.zeros(shape, np.int32) for shape in shapes)
        return TreeSums(counts, cells, leaves, np.zeros(4))

    def check(self) -> None:
        """The compiled loops trust their indices, so this and `Histograms.can_take` check every one."""
        splits, folds, roots, tries = vars(self.level).values()
        whole = all(each.dtype.kind == "i" for each in (splits, folds, tries, self.joins))
        shaped = (splits.shape[1:], folds.shape, tries.shape[2:]) == ((4,), tries.shape[:1], (4,))
        if not (
            whole
            and shaped
            and 0 <= roots <= len(folds) <= MAX_NODES
            and tries.shape[1] <= MAX_TRIES
            and splits[:, 2:].max(initial=CLOSED) < len(folds)
            and min(splits[:, 0].min(initial=0), folds.min(initial=0), tries[:, :, ::3].min(initial=0)) >= 0
            and tries[:, :, 2].min(initial=1) >= 1
            and tries[:, :, 3].max(initial=0) <= CELLS
            and (self.joins.ndim, self.values.ndim, self.units.shape, self.noises.shape) == (1, 2, (2,), (2,))
            and self.projection.shape[1:] in ((1,), (DIRECTIONS,))
            and self.units.min() > 0 <= self.noises.min()
            and 0 <= self.number < 2**31
        ):
            raise ValueError("the parts of a step do not fit together")
