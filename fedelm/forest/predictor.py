"""Finished trees, and the way of a row through them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.errors import require
from fedelm.forest.compiled import compiled, worth_compiling

LEAF = -1
_MALFORMED = "A tree is malformed."
_CUTS, _HALF, _COLUMN_AND_CUT = np.arange(256, dtype=np.uint8), np.array(32), np.array(0xFFFFFF)
_ROWS = 2048
"""So many rows go down a tree side by side, so that the processor never waits for one."""
_FEWEST_SWEPT, _WIDEST_SWEPT = 64, 128
"""With so many rows, a split is swept over all of them, until the tree has branched into so many nodes."""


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
        """Each node's first child, column and cut in one word; each round's depth; and each node's leaf.

        A leaf leads to itself.
        """
        sizes, columns = self.sizes.astype(np.int64), self.columns.astype(np.int64)
        shaped = (
            sizes.ndim == 1 and columns.shape == self.cuts.shape == (sizes.sum(),) and self.values.ndim == 2
        )
        sound = shaped and sizes.min(initial=self.folds) >= self.folds > 0 and columns.min(initial=0) >= LEAF
        require(sound and len(self.values) == np.count_nonzero(columns == LEAF), _MALFORMED)
        nodes, splits, ends = np.arange(len(columns)), columns != LEAF, np.cumsum(sizes)
        # The nodes that are roots, or children of the splits up to each node.
        born = np.repeat(self.folds * np.arange(1, len(sizes) + 1), sizes) + 2 * np.cumsum(splits)
        require(np.array_equal(born[ends - 1], ends) and (born - 2 * splits > nodes).all(), _MALFORMED)
        depths, level_ends = 0 * sizes, ends - sizes + self.folds
        while (deeper := level_ends < ends).any():
            depths, level_ends = depths + deeper, born[level_ends - 1]
        tests = columns << 8 | self.cuts.astype(np.uint8)
        words = np.where(splits, born - 2 << 32 | tests, nodes << 32 | 255)
        return words, depths, (np.cumsum(~splits) - 1).astype(np.uint32)

    @cached_property
    def roots(self) -> Whole:
        """Each round's first node."""
        return np.cumsum(self.sizes, dtype=np.int64) - self.sizes

    @property
    def children(self) -> Whole:
        """Each node's first child. A leaf is its own."""
        return np.asarray(self.layout[0] >> 32)

    def leaves(self, bins: Whole, fold: int) -> Whole:
        """Each row's leaf in the first round."""
        words, depths, leaves = self._fitting(bins, fold)
        return _leaves(np.ascontiguousarray(bins), fold, depths[0], words, leaves)

    def __call__(self, bins: Whole, fold: int | None = None) -> Array:
        """The scores of one fold's trees, or else the mean over the folds: rows x outputs."""
        words, depths, leaves = self._fitting(bins, fold or 0)
        roots = self.all_roots if fold is None else self.roots[:, None] + fold
        if worth_compiling(len(bins)):
            scores = _scores(np.ascontiguousarray(bins.T), roots, depths, words, leaves, self._values).T
        else:
            reached = leaves.take(_ends(bins, roots.ravel(), depths.max(), words))
            scores = self._values.take(reached, axis=0).sum(axis=1, dtype=float)
        return scores / len(roots.T)

    @cached_property
    def width(self) -> int:
        """The fewest columns that binned rows must have."""
        return int(self.columns.max(initial=0)) + 1

    @cached_property
    def _values(self) -> Array:
        return np.array(self.values, np.float32, order="C")

    @cached_property
    def all_roots(self) -> Indices:
        """Rounds x folds."""
        return np.add.outer(self.roots, np.arange(self.folds))

    def _fitting(self, bins: Whole, fold: int) -> tuple[Whole, Whole, Whole]:
        """The layout, once no index can go astray."""
        require(bins.shape[1] >= self.width and 0 <= fold < self.folds and len(self.sizes), _MALFORMED)
        return self.layout


def _ends(bins: Whole, roots: Indices, depth: int, words: Whole) -> Indices:
    """The last nodes, rows x trees, in NumPy alone: each row goes down all trees at once."""
    ends = np.empty((len(bins), len(roots)), np.intp)
    for at, row in enumerate(bins):
        nodes, sides = roots, (row[:, None] > _CUTS).ravel()
        for _ in range(depth):
            word = words.take(nodes)
            nodes = (word >> _HALF) + sides.take(word & _COLUMN_AND_CUT)
        ends[at] = nodes
    return ends


@compiled
def _leaves(bins: Whole, root: int, depth: int, words: Whole, leaves: Whole) -> Whole:
    nodes = np.full(len(bins), root, np.uint32)
    for first in range(0, len(bins), _ROWS // 8):
        rows, own = bins[first : first + _ROWS // 8], nodes[first:]
        for _ in range(depth):
            for row in range(len(rows)):
                word = words[own[row]]
                own[row] = (word >> 32) + (rows[row, word >> 8 & 0xFFFF] > (word & 255))
        for row in range(len(rows)):
            own[row] = leaves[own[row]]
    return nodes


@compiled
def _scores(bins: Whole, roots: Indices, depths: Whole, words: Whole, leaves: Whole, values: Array) -> Array:
    """Outputs x rows. A column's bins lie side by side, so one instruction takes dozens through a split.

    Each row then has a label, of one byte. A first child keeps its parent's, and a second gets a new one.
    Any levels that are left are walked row by row.
    """
    nodes, labels = np.empty(_ROWS, np.uint32), np.empty(_ROWS, np.uint8)
    labelled, steps = np.empty(2 * _WIDEST_SWEPT, np.uint32), np.empty(2 * _WIDEST_SWEPT)
    scores = np.zeros((values.shape[1], bins.shape[1]))
    for first in range(0, bins.shape[1], _ROWS):
        rows = min(_ROWS, bins.shape[1] - first)
        widest = _WIDEST_SWEPT if rows >= _FEWEST_SWEPT else 0
        for tree, root in enumerate(roots.ravel()):
            labelled[0], used, depth = root, 1, depths[tree // roots.shape[1]]
            labels[:rows] = 0
            while depth and used <= widest:
                depth -= 1
                for label in range(used):
                    word = words[labelled[label]]
                    if word >> 32 != labelled[label]:
                        column = bins[word >> 8 & 0xFFFF, first:]
                        old, new, cut = np.uint8(label), np.uint8(used), np.uint8(word)
                        for row in range(rows):
                            own = labels[row]
                            labels[row] = new if (own == old) & (column[row] > cut) else own
                        labelled[label], labelled[used], used = word >> 32, (word >> 32) + 1, used + 1
            for row in range(rows if depth else 0):
                nodes[row] = labelled[labels[row]]
            for _ in range(depth):
                for row in range(rows):
                    word = words[nodes[row]]
                    own_bin = bins[word >> 8 & 0xFFFF, np.uint64(first + row)]
                    nodes[row] = (word >> 32) + (own_bin > (word & 255))
            for output in range(len(scores)):
                totals = scores[output, first:]
                for row in range(rows if depth else 0):
                    totals[row] += values[leaves[nodes[row]], output]
                for label in range(0 if depth else used):
                    steps[label] = values[leaves[labelled[label]], output]
                for row in range(0 if depth else rows):
                    totals[row] += steps[labels[row]]
    return scores
