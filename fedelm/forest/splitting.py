"""The coordinator's choices at a node: which cells to count, which to join, and where to split."""

import numpy as np

from fedelm.arrays import Array, Whole
from fedelm.forest.compiled import compiled
from fedelm.forest.steps import CLOSED

FEWEST_ROWS, FEWEST_PEOPLE = 10, 5
"""No sum of gradients covers fewer, and so no leaf does."""
_GRID = 4096
_DRAWS = 4
"""A node makes this many draws for each try, as a column may repeat or have one bin left."""


def drawn_tries(
    ranges: Whole, cells: Whole, folds: Whole, rates: Array, count: int, random: np.random.Generator
) -> Whole:
    """For each node, columns drawn at its fold's `rates`, each cut into up to so many `cells`, at random.

    `ranges` is nodes x columns x (first bin, last bin).
    """
    shares = np.cumsum(rates, axis=1) / rates.sum(axis=1, keepdims=True)
    # Each fold's shares go from its number to the next. A table is quicker than a search for each draw.
    table = np.searchsorted(
        (shares + np.arange(len(rates))[:, None]).ravel(),
        (np.arange(len(rates) * _GRID) + random.uniform(0.01, 0.99)) / _GRID,
    )
    draws = random.integers(_GRID, size=(len(cells), _DRAWS * count))
    return _tries(
        ranges, cells, (table % rates.shape[1])[draws + _GRID * folds[:, None]], random.random(draws.shape)
    )


@compiled
def _tries(ranges: Whole, cells: Whole, columns: Whole, offsets: Array) -> Whole:
    tries = np.zeros((len(cells), columns.shape[1] // _DRAWS, 4), np.int16)
    for node in range(len(cells)):
        most, place = cells[node], 0
        for unused in range(tries.shape[1]):
            tries[node, unused, 2] = 1
        for draw in range(columns.shape[1]):
            column = columns[node, draw]
            first, last = np.int64(ranges[node, column, 0]), np.int64(ranges[node, column, 1])
            fresh = last > first
            for earlier in range(place):
                fresh &= tries[node, earlier, 0] != column
            if fresh and place < tries.shape[1]:
                width = (last - first + most - 2) // (most - 1)
                start = first - int(offsets[node, draw] * width)
                tries[node, place, 0], tries[node, place, 1] = column, start
                tries[node, place, 2], tries[node, place, 3] = width, (last - start) // width + 1
                place += 1
    return tries


@compiled
def joined_cells(tries: Whole, counts: Whole, ranges: Whole) -> Whole:
    """`Advance.joins`, so that no cell is thin. It also narrows each node's `ranges` to where its rows are.

    A person may lie in several cells, so joined cells are sure of only as many people as the fullest has.
    """
    joins, at = np.zeros(len(counts), np.int8), 0
    for node in range(len(tries)):
        for place in range(tries.shape[1]):
            column, start, width, cells = tries[node, place]
            rows = people = pieces = begun = 0
            lowest, highest = cells, -1
            for cell in range(cells):
                rows += counts[at + cell, 0]
                people = max(people, counts[at + cell, 1]) if counts.shape[1] > 1 else rows
                if counts[at + cell, 0]:
                    lowest, highest = min(lowest, cell), cell
                if rows >= FEWEST_ROWS and people >= FEWEST_PEOPLE:
                    joins[at + begun] = 1
                    rows, people, pieces, begun = 0, 0, pieces + 1, cell + 1
            for cell in range(cells if pieces < 2 else 0):
                joins[at + cell] = CLOSED
            if highest >= 0:
                ranges[node, column, 0] = max(ranges[node, column, 0], start + lowest * width)
                ranges[node, column, 1] = min(ranges[node, column, 1], start + (highest + 1) * width - 1)
            at += cells
    return joins


@compiled
def best_splits(tries: Whole, counts: Whole, joins: Whole, sums: Array, ridge: float) -> tuple[Array, Whole]:
    """For each node and try, the greatest gain, and then its cut and the rows on either side.

    With G and H a side's gradient and curvature, and m the node's own Newton step, a side gains
    (G - m H)^2 / (H + ridge).
    """
    gains, found = np.zeros(tries.shape[:2]), np.zeros((len(tries), tries.shape[1], 3), np.int64)
    whole, left = np.zeros(sums.shape[1]), np.zeros(sums.shape[1])
    at = joined = 0
    for node in range(len(tries)):
        for place in range(tries.shape[1]):
            _, start, width, cells = tries[node, place]
            rows, below, end = 0, 0, joined
            for part in range(len(whole)):
                whole[part] = left[part] = 0
            for cell in range(at, at + cells):
                rows += counts[cell, 0]
                for part in range(len(whole) if joins[cell] == 1 else 0):
                    whole[part] += sums[end, part]
                end += joins[cell] == 1
            for cell in range(cells):
                if joins[at + cell] == 1:
                    pull = 0.0
                    for part in range(1, len(whole)):
                        pull += (left[part] - left[0] / max(whole[0], 1e-300) * whole[part]) ** 2
                    gain = pull / (left[0] + ridge) + pull / (whole[0] - left[0] + ridge)
                    if gain > gains[node, place]:
                        gains[node, place], found[node, place, 0] = gain, start + cell * width - 1
                        found[node, place, 1], found[node, place, 2] = below, rows - below
                    for part in range(len(whole)):
                        left[part] += sums[joined, part]
                    joined += 1
                below += counts[at + cell, 0]
            at += cells
    return gains, found


@compiled
def leaf_steps(words: Whole, leaves: Whole, sums: Array, ridges: Array) -> Array:
    """Each leaf's Newton step, shrunk towards its parent's: v = (G + ridge v_parent) / (H + ridge)."""
    totals = np.empty((len(words), 2, sums.shape[2]))
    for node in range(len(words) - 1, -1, -1):
        child = words[node] >> 32
        for part in range(2):
            for output in range(sums.shape[2]):
                if child == node:
                    totals[node, part, output] = sums[leaves[node], part, output]
                else:
                    totals[node, part, output] = totals[child, part, output] + totals[child + 1, part, output]
    above, steps = np.zeros((len(words), sums.shape[2])), np.empty((len(sums), sums.shape[2]))
    for node in range(len(words)):
        child = words[node] >> 32
        for output, ridge in enumerate(ridges):
            step = (totals[node, 0, output] + ridge * above[node, output]) / (totals[node, 1, output] + ridge)
            if child == node:
                steps[leaves[node], output] = step
            else:
                above[child, output] = above[child + 1, output] = step
    return steps
