"""How a forest's scores change when a few of a row's bins do, for many such variants at once.

A variant follows the row's own path until a split on one of its columns sends it the other way. So each tree
is walked once for the row, and from that split on for just the variants that leave there.
"""

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.forest.compiled import compiled
from fedelm.forest.predictor import LEAF, Trees


def detours(trees: Trees, bins: Whole, variants: list[tuple[Indices, Whole]]) -> Array:
    """Rows x variants x outputs. A variant has some columns, and the rows' bins in those."""
    owners = np.repeat(np.arange(len(variants)), [len(columns) for columns, _ in variants])
    columns, altered = (np.concatenate(part, axis=-1) for part in zip(*variants, strict=True))
    order = np.argsort(columns, kind="stable")
    places = np.full((len(variants), bins.shape[1]), -1, np.int32)
    places[owners[order], columns[order]] = np.arange(len(order))
    starts = np.searchsorted(columns[order], np.arange(bins.shape[1] + 1))
    (_, _, leaves), roots = trees.layout, trees.all_roots.ravel()
    nodes = np.column_stack([trees.columns, trees.cuts, trees.children, leaves]).astype(np.int32)
    changes = np.zeros((len(bins), len(variants), trees.values.shape[1]))
    alterations = np.ascontiguousarray(altered[:, order]), owners[order], starts, places
    _follow(roots, nodes, np.array(trees.values, float), np.ascontiguousarray(bins), alterations, changes)
    return changes / trees.folds


@compiled
def _follow(
    roots: Whole,
    nodes: Whole,
    values: Array,
    bins: Whole,
    alterations: tuple[Whole, Whole, Whole, Whole],
    changes: Array,
) -> None:
    """An alteration is one variant's bin in one column. They lie in the order of the columns."""
    altered, owners, starts, places = alterations
    left_at = np.full(len(places), -1)
    gone, ends = np.empty((2, len(places)), np.int64)
    for row in range(len(bins)):
        for tree, node in enumerate(roots):
            walk, count = row * len(roots) + tree, 0
            while nodes[node, 0] != LEAF:
                column, cut, child = nodes[node, 0], nodes[node, 1], nodes[node, 2]
                side = bins[row, column] > cut
                for at in range(starts[column], starts[column + 1]):
                    if (altered[row, at] > cut) != side and left_at[owners[at]] != walk:
                        left_at[owners[at]], gone[count], ends[count] = walk, owners[at], child + 1 - side
                        count += 1
                node = child + side
            for each in range(count):
                variant, end = gone[each], ends[each]
                while nodes[end, 0] != LEAF:
                    at = places[variant, nodes[end, 0]]
                    own = bins[row, nodes[end, 0]] if at < 0 else altered[row, at]
                    end = nodes[end, 2] + (own > nodes[end, 1])
                for output in range(values.shape[1]):
                    change = values[nodes[end, 3], output] - values[nodes[node, 3], output]
                    changes[row, variant, output] += change
