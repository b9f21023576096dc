"""A site's half of the forest's growth: it follows its rows down the trees, and sums them in cells.

Each row's terms are rounded to whole numbers before they are added, so a total does not depend on how the
rows are dealt. Two cells may hold nearly the same rows. So that their difference is not the odd row's
gradient, every sum gets noise, and no row's gradient counts for more than `CAP` times its deviation.
"""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Protocol

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.forest.compiled import compiled
from fedelm.forest.steps import CELLS, MANY_OUTPUTS, Advance, Level, TreeSums
from fedelm.noise import CELL_SUMS, HALF, LEAF_SUMS, MIX, Source
from fedelm.threads import in_order

ROW_BITS = 14
BLOCK_ROWS = 2**ROW_BITS
"""A row's place in its block shares one word with its node."""
MEMORY_BYTES = 2**24
"""The blocks beyond this much live in a temporary file."""
CAP = 3.0
_NO_LEVEL = Level(np.zeros((0, 4), np.int32), np.zeros(0, np.int8), 0, np.zeros((0, 0, 4), np.int16))


class Loss(Protocol):
    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]: ...

    def value(self, S: Array, T: Array) -> Array: ...


@dataclass(frozen=True)
class Block:
    """Up to `BLOCK_ROWS` rows."""

    bins: Whole
    targets: Array
    weights: Array
    scores: Array
    """Where the boosting starts: rows x folds x outputs."""
    folds: Indices
    """The fold whose trees never see the row. A higher number means that all see it."""
    keys: Whole
    persons: Whole
    """Hashes of the row and of its person, which nobody outside can know."""
    sites: Whole
    """Where the rows of several sites lie end to end, the number of each row's."""

    @staticmethod
    def joined(parts: Sequence["Block"]) -> "Block":
        return Block(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class Histograms:
    """A tree takes its shape from a `sample` of the rows, and has at most `depth` levels."""

    def __init__(
        self, blocks: Iterable[Block], loss: Loss, noise: Source, depth: int, sample: float, threads: int
    ) -> None:
        self._loss, self._noise, self._sample, self._threads = loss, noise, sample, threads
        self._blocks: list[Callable[[], Whole]] = []
        self._shape: tuple[int, int, int] | None = None
        self._number, self._leaves, self._levels = 0, 0, (_NO_LEVEL, _NO_LEVEL)
        file, size = None, 0
        for block in blocks:
            rows, folds, outputs = block.scores.shape
            assert rows <= BLOCK_ROWS
            self._shape = block.bins.shape[1], folds, outputs
            arrays = vars(replace(block, scores=block.scores.swapaxes(0, 1)))
            # The rows in open nodes are listed apart for even and odd steps, since a level takes two.
            state = [("reached", "u4", (folds, rows)), ("members", "u4", (2, depth * folds * rows + 1))]
            kinds = [(name, value.dtype, value.shape) for name, value in arrays.items()]
            record = np.zeros(1, np.dtype([*kinds, *state, ("lengths", "i8", 2)], align=True))
            for name, value in arrays.items():
                record[name] = value
            if (size := size + record.nbytes) <= MEMORY_BYTES or not self._blocks:
                self._blocks.append(record.view)
                continue
            if file is None:
                weakref.finalize(self, (file := tempfile.TemporaryFile()).close)  # noqa: SIM115
            self._blocks.append(partial(np.memmap, file, record.dtype, "r+", file.tell(), 1))
            file.write(record.data)
            file.flush()

    def can_take(self, step: Advance) -> bool:
        """Whether the step follows from the last two, and stays within the rows' columns."""
        level, (split, counted) = step.level, self._levels
        follows = (self._number, len(split.folds), counted.cells) == (
            step.number,
            len(level.splits),
            len(step.joins),
        )
        if not (follows and self._shape):
            return follows
        columns, folds, outputs = self._shape
        return bool(
            step.values.shape == (self._leaves, outputs) == (self._leaves, len(step.projection))
            and max(level.splits[:, 0].max(initial=0), level.tries[:, :, 0].max(initial=0)) < columns
            and level.folds.max(initial=0) < folds
        )

    def advance(self, step: Advance) -> TreeSums:
        counted, sums = self._levels[1], step.blank()
        self._number, self._leaves, self._levels = step.number + 1, len(sums.leaves), (counted, step.level)
        threads = max(min(self._threads, len(self._blocks)), 1)
        stripes = (self._blocks[first::threads] for first in range(threads))
        parts = list(in_order(partial(self._sums, step, counted), stripes, threads))
        counts, people, words, leaves, sizes = parts[0]
        for other in parts[1:]:
            people |= other[1]
            for total, place in (counts, 0), (words, 2), (leaves, 3), (sizes, 4):
                total += other[place]
        used = np.arange(CELLS) < step.level.tries[:, :, 3:]
        sums.counts[:, 0], sums.sizes[:] = counts[used], sizes
        sums.leaves[:] = np.hstack([leaves[:, 0], leaves[:, 1]])[:, : sums.leaves.shape[1]]
        if step.grouped:
            sums.counts[:, 1] = (np.bitwise_count(people[..., 0]) + people[..., 2])[used]
        _join(words, np.array(counted.tries[:, :, 3], np.int8), np.array(step.joins, np.int8), sums.cells)
        of_cells, of_leaves = step.deviations
        sums.cells[:] += self._noise.whole((CELL_SUMS, step.number), sums.cells.shape, of_cells)
        sums.leaves[:] += self._noise.whole((LEAF_SUMS, step.number), sums.leaves.shape, of_leaves)
        return sums

    def _sums(
        self, step: Advance, counted: Level, blocks: list[Callable[[], Whole]]
    ) -> tuple[Whole, Whole, Whole, Whole, Array]:
        level, finished, (outputs, directions) = step.level, step.finished, step.projection.shape
        counts = np.zeros((*level.tries.shape[:2], CELLS), np.int32)
        people = np.zeros((*counts.shape, 3) if step.grouped else (0, 0, 0, 0), np.uint64)
        words = np.zeros((1 + directions // 2, *counted.tries.shape[:2], CELLS), np.int64)
        leaves, sizes = np.zeros((self._leaves, 2, outputs), np.int64), np.zeros(4)
        counting, summing, splits = (
            _packed(level.tries),
            _packed(counted.tries),
            np.array(level.splits, np.int32),
        )
        folds, counted_folds = np.array(level.folds, np.uint8), np.array(counted.folds, np.uint8)
        projection, scales = np.array(step.projection, float), 1 / np.array(step.units, float)
        salt, turn, first_root = np.uint64(step.number << 32), step.number % 2, len(folds) - level.roots
        for opened in blocks:
            record = opened().view(np.ndarray)
            block = Block(*(record[field.name][0] for field in fields(Block)))
            reached, members, lengths = record["reached"][0], record["members"][0], record["lengths"][0]
            terms = np.empty((len(words), len(reached), len(block.bins)), np.int64)
            for fold, scores in enumerate(block.scores):
                if len(step.values):
                    scores += step.values.take(reached[fold], axis=0)
                held = np.flatnonzero(block.folds == fold)
                sizes[3] += block.weights[held] @ self._loss.value(scores[held], block.targets[held])
                weights = (block.weights * (block.folds != fold))[:, None]
                G, H = (
                    np.multiply(each, weights, order="C")
                    for each in self._loss.residuals(scores, block.targets)
                )
                _round(G, H, step.noises[0] or np.inf, projection, scales, terms, fold, sizes)
                if finished:
                    reached[fold] = finished.leaves(block.bins, fold)
                    if outputs >= MANY_OUTPUTS:
                        H[:, 0] = H.max(axis=1)
                    _sum_leaves(reached[fold], G, H, scales, leaves)
            earlier = members[1 - turn, : lengths[1 - turn]]
            for term, total in zip(terms, words, strict=True):
                _sum_cells(earlier, block.bins, counted_folds, summing, term, total)
            kept = _descend(members[turn], lengths[turn], block.bins, splits)
            lengths[turn] = _plant(
                members[turn], kept, block.folds, block.keys, salt, folds, first_root, self._sample
            )
            _count(
                members[turn, : lengths[turn]],
                block.bins,
                block.persons,
                block.sites,
                counting,
                counts,
                people,
            )
        return counts, people, words, leaves, sizes


def _packed(tries: Whole) -> Whole:
    """Nodes x tries x (column, a, b), so that (a bin + b) >> 16 is the cell. It is exact for bytes."""
    factors = 2**16 // tries[:, :, 2].astype(np.int32) + 1
    return np.stack([tries[:, :, 0], factors, -factors * tries[:, :, 1]], axis=2, dtype=np.int32)


@compiled
def _round(
    G: Array, H: Array, noise: float, projection: Array, scales: Array, terms: Whole, fold: int, sizes: Array
) -> None:
    """The curvature and the projected gradients, two to a word so that one addition serves both.

    It caps G in place.
    """
    per_gradient, per_curvature = scales[0], scales[1]
    length = squares = curvatures = 0.0
    for row in range(len(G)):
        square = curvature = 0.0
        for output in range(G.shape[1]):
            square += G[row, output] ** 2
            curvature += H[row, output]
        for output in range(G.shape[1] if square > (CAP * noise) ** 2 else 0):
            G[row, output] *= CAP * noise / np.sqrt(square)
        square = min(square, noise**2)  # The next noise follows these sizes, and must not follow a wild row.
        length, squares, curvatures = length + np.sqrt(square), squares + square, curvatures + curvature
        word = np.int64(np.rint(curvature * per_curvature))
        for direction in range(projection.shape[1]):
            gradient = 0.0
            for output in range(G.shape[1]):
                gradient += G[row, output] * projection[output, direction]
            whole = np.int64(np.rint(gradient * per_gradient))
            if direction % 2:
                word = whole
            else:
                terms[direction // 2, fold, row] = word + (whole << 32)
    sizes[0] += length
    sizes[1] += squares
    sizes[2] += curvatures


@compiled
def _sum_leaves(reached: Whole, G: Array, H: Array, scales: Array, sums: Whole) -> None:
    per_gradient, per_curvature = scales[0], scales[1]
    for row, leaf in enumerate(reached):
        for output in range(G.shape[1]):
            sums[leaf, 0, output] += np.int64(np.rint(G[row, output] * per_gradient))
            sums[leaf, 1, output] += np.int64(np.rint(H[row, output] * per_curvature))


@compiled
def _sum_cells(members: Whole, bins: Whole, folds: Whole, tries: Whole, terms: Whole, sums: Whole) -> None:
    for member in members:
        node, row = np.uint32(member >> ROW_BITS), member & BLOCK_ROWS - 1
        term = terms[folds[node], row]
        for place in range(tries.shape[1]):
            value = bins[row, np.uint32(tries[node, place, 0])]
            cell = value * tries[node, place, 1] + tries[node, place, 2] >> 16 & CELLS - 1
            sums[node, place, cell] += term


@compiled
def _descend(members: Whole, length: int, bins: Whole, splits: Whole) -> int:
    """Move each row to its child, or drop it. There is no branch, which would be mispredicted."""
    kept = 0
    for member in members[:length]:
        node, row = np.uint32(member >> ROW_BITS), member & BLOCK_ROWS - 1
        child = splits[node, np.uint32(2 + (bins[row, np.uint32(splits[node, 0])] > splits[node, 1]))]
        members[np.uint64(kept)] = child << ROW_BITS | row
        kept += child >= 0
    return kept


@compiled
def _plant(
    members: Whole,
    kept: int,
    held: Indices,
    keys: Whole,
    salt: np.uint64,
    folds: Whole,
    first: int,
    sample: float,
) -> int:
    limit = np.uint64(sample * 2**32)
    for node in range(first, len(folds)):
        if kept + len(keys) >= len(members):
            raise ValueError("too many trees are in flight")
        for row, key in enumerate(keys):
            mixed = (key + salt + np.uint64(node)) * MIX
            members[np.uint64(kept)] = node << ROW_BITS | row
            drawn = (mixed ^ mixed >> HALF) * MIX >> HALF < limit
            kept += drawn & (held[row] != folds[node])
    return kept


@compiled
def _count(
    members: Whole, bins: Whole, persons: Whole, sites: Whole, tries: Whole, counts: Whole, people: Whole
) -> None:
    """A person sets one of a cell's 64 bits, so those that are set are at most as many as its people.

    Each site has its own bits. `people` has the latest site's, its number, and the earlier ones' count.
    """
    for member in members:
        node, row = np.uint32(member >> ROW_BITS), member & BLOCK_ROWS - 1
        for place in range(tries.shape[1]):
            value = bins[row, np.uint32(tries[node, place, 0])]
            cell = value * tries[node, place, 1] + tries[node, place, 2] >> 16 & CELLS - 1
            counts[node, place, cell] += 1
            if len(people):
                if people[node, place, cell, 1] != sites[row]:
                    people[node, place, cell, 1] = sites[row]
                    while people[node, place, cell, 0]:
                        people[node, place, cell, 0] &= people[node, place, cell, 0] - np.uint64(1)
                        people[node, place, cell, 2] += np.uint64(1)
                people[node, place, cell, 0] |= np.uint64(1) << (persons[row] >> np.uint64(58))


@compiled
def _join(words: Whole, cells: Whole, joins: Whole, sums: Whole) -> None:
    at, joined = 0, -1
    for node in range(cells.shape[0]):
        for place in range(cells.shape[1]):
            for cell in range(cells[node, place]):
                joined += joins[at] == 1
                for pair in range(len(words) if joins[at] >= 0 and 0 <= joined < len(sums) else 0):
                    word = words[pair, node, place, cell]
                    low = np.int64(np.int32(word))
                    sums[joined, 2 * pair] += low
                    sums[joined, 2 * pair + 1] += word - low >> 32
                at += 1
