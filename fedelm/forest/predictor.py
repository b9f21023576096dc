"""Finished trees, and the way of a row through them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Whole
from fedelm.errors import require
from fedelm.forest.compiled import compiled

LEAF = -1
_MALFORMED = "A tree is malformed."
_ROWS = 256
"""So many rows go down a tree side by side, so that the processor never waits for one."""


@dataclass(frozen=True, eq=False)
class Trees:
    """A round of boosting has one tree for each fold. Its nodes lie level by level, with the roots first.

    So the children of its j-th split are its nodes `folds` + 2 j and the next, and need not be stored.
    """

    folds: int
    sizes: Whole
    """The nodes of each round."""
    columns: Whole
    """For each node, the binned column that it splits on, or `LEAF`."""
    cuts: Whole
    """For each node, the last bin that goes to its first child."""
    values: Array
    """Leaves x outputs."""

    @classmethod
    def joined(cls, rounds: "list[Trees]") -> "Trees":
        parts = zip(*((each.sizes, each.columns, each.cuts, each.values) for each in rounds), strict=True)
        return cls(rounds[0].folds, *map(np.concatenate, parts))

    @cached_property
    def layout(self) -> tuple[Whole, Whole, Whole]:
        """Each node's first child, column and cut in one word; each round's depth; and each node's leaf."""
        sizes, columns = self.sizes.astype(np.int64), self.columns.astype(np.int64)
        shaped = (
            sizes.ndim == 1 and columns.shape == self.cuts.shape == (sizes.sum(),) and self.values.ndim == 2
        )
        sound = shaped and sizes.min(initial=self.folds) >= self.folds > 0 and columns.min(initial=0) >= LEAF
        require(sound and len(self.values) == np.count_nonzero(columns == LEAF), _MALFORMED)
        words, depths = _lay_out(self.folds, sizes, columns, self.cuts.astype(np.uint8))
        require(depths.min(initial=0) >= 0, _MALFORMED)
        return words, depths, (np.cumsum(columns == LEAF) - 1).astype(np.uint32)

    @property
    def roots(self) -> Whole:
        """Each round's first node."""
        return np.cumsum([0, *self.sizes[:-1]])

    @property
    def children(self) -> Whole:
        """Each node's first child. A leaf is its own."""
        return np.asarray(self.layout[0] >> 32)

    def leaves(self, bins: Whole, fold: int) -> Whole:
        """Each row's leaf in the first round."""
        found = np.empty(len(bins), np.uint32)
        self._walk(bins, 1, range(fold, fold + 1), np.empty((0, 0)), found)
        return found

    def __call__(self, bins: Whole, fold: int | None = None) -> Array:
        """The scores of one fold's trees, or else the mean over the folds: rows x outputs."""
        folds = range(self.folds) if fold is None else range(fold, fold + 1)
        scores = np.zeros((len(bins), self.values.shape[1]))
        self._walk(bins, len(self.sizes), folds, scores, np.empty(0, np.uint32))
        return scores / len(folds)

    @cached_property
    def width(self) -> int:
        """The fewest columns that binned rows must have."""
        return int(self.columns.max(initial=0)) + 1

    @cached_property
    def _values(self) -> Array:
        return np.array(self.values, np.float32, order="C")

    def _walk(self, bins: Whole, rounds: int, folds: range, scores: Array, found: Whole) -> None:
        require(bins.shape[1] >= self.width and folds.stop <= self.folds and len(self.sizes), _MALFORMED)
        sizes = self.sizes[:rounds].astype(np.int64)
        _walk(bins, sizes, folds.start, folds.stop, *self.layout, self._values, scores, found)


@compiled
def _lay_out(folds: int, sizes: Whole, columns: Whole, cuts: Whole) -> tuple[Whole, Whole]:
    """A leaf leads to itself. A round whose splits do not account for its nodes has a depth of -1."""
    words, depths = np.empty(len(columns), np.int64), np.zeros(len(sizes), np.int64)
    start = 0
    for number, size in enumerate(sizes):
        child = level_end = start + folds
        for node in range(start, start + size):
            if node == child:
                child = -1
                break
            if node == level_end:
                depths[number] += 1
                level_end = child
            if columns[node] == LEAF:
                words[node] = node << 32 | 255
            else:
                words[node] = child << 32 | columns[node] << 8 | cuts[node]
                child += 2
        start += size
        if child != start:
            depths[number] = -1
    return words, depths


@compiled
def _walk(
    bins: Whole,
    sizes: Whole,
    first_fold: int,
    end_fold: int,
    words: Whole,
    depths: Whole,
    leaves: Whole,
    values: Array,
    scores: Array,
    found: Whole,
) -> None:
    nodes = np.empty(_ROWS, np.uint32)
    root = 0
    for number, size in enumerate(sizes):
        for first in range(0, len(bins), _ROWS):
            rows = bins[first : first + _ROWS]
            for fold in range(first_fold, end_fold):
                for row in range(len(rows)):
                    nodes[row] = root + fold
                for _ in range(depths[number]):
                    for row in range(len(rows)):
                        word = words[nodes[row]]
                        nodes[row] = (word >> 32) + (rows[row, word >> 8 & 0xFFFF] > (word & 255))
                for row in range(len(rows) if len(found) else 0):
                    found[first + row] = leaves[nodes[row]]
                for output in range(scores.shape[1]):
                    for row in range(len(rows)):
                        scores[first + row, output] += values[leaves[nodes[row]], output]
        root += size
