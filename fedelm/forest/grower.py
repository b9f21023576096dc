"""The coordinator's half of the forest's growth. It sees only totals, and moves all trees on at once."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask, Whole
from fedelm.forest.predictor import LEAF, Trees
from fedelm.forest.splitting import FEWEST_ROWS, best_splits, drawn_tries, joined_cells, leaf_steps
from fedelm.forest.steps import CELLS, CLOSED, DIRECTIONS, MANY_OUTPUTS, MAX_TRIES, Advance, Level, TreeSums

LONGEST_STEP = 4.0
"""A leaf with a rare class has next to no curvature, and Newton's step would go far beyond it."""
HEADROOM = 16
"""Large gradients count in part in their sizes, and all may grow from one step to the next."""
RATES, SHRINKAGES, WARM_UP = (0.1, 0.3), (50.0, 10.0), 0.6
"""Over this share of the steps the rate rises, and a parent's pull on a node's step falls, counted in rows.
So a noisy table is done while the steps are cautious, and one with much to learn goes on with bold ones."""
SPLIT_RIDGE = 40.0
"""In rows. With fewer, the noise in small cells would choose the splits."""
OVERRUN, PATIENCE = 1.3, 5
"""Growth ends when it has this multiple of the best number of trees, and so many more. Several folds keep
that multiple, since their mean has less noise than the single forests that were scored."""
FOCUS, MEMORY, CHANCE = 0.75, 0.95, 4.0
"""A column is tried at a rate that follows this power of its gains. Those fade by this factor a step, and
count beyond what chance gives, in variances of the noise."""
DOUBT = 0.5
"""Of many outputs, most have only noise in a leaf. A sum counts from this many variances of it, times the
logarithm of the outputs."""
FEWEST_TRIES, FEW_CELLS = 6, 3
MOST_BYTES, BYTES_BY_OUTPUT = 54e6, 135e3
"""With many outputs, growth ends once a site has sent the first. The dense neurons will need the second for
each output, which comes off, up to a half."""
BOLDEST = 2.5
"""The rate makes up for the trees that this cuts, up to such a factor."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    folds: int
    steps: int
    depth: int
    width: int
    """The most nodes on one level of a tree."""
    sample: float


@dataclass
class _Nodes:
    """Those at one step, in the order of their rounds."""

    rounds: Indices
    folds: Indices
    depths: Indices
    places: Indices
    """Where each lies in its level of its round."""
    rows: Indices
    ranges: Whole

    def __getitem__(self, which: Indices | Mask) -> "_Nodes":
        return _Nodes(*(value[which] for value in vars(self).values()))

    def __add__(self, other: "_Nodes") -> "_Nodes":
        return _Nodes(
            *(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self))
        )


class Grower:
    """`ranges` has each column's first and last bin, and `allowed` says which columns each fold may use."""

    def __init__(
        self, settings: Settings, ranges: Whole, allowed: Mask, rows: int, outputs: int, seed: int
    ) -> None:
        self._settings, self._ranges, self._allowed, self._outputs = settings, ranges, allowed, outputs
        self._rows = rows * max(settings.folds - 1, 1)
        self._random = np.random.default_rng([seed, 3])
        self._won, self._tried = np.zeros(allowed.shape), np.zeros(allowed.shape)
        self._levels: list[list[Whole]] = []
        """For each round and level, the nodes' columns and cuts."""
        self._deepest: list[int] = []
        most = max(MOST_BYTES - BYTES_BY_OUTPUT * outputs, MOST_BYTES / 2)
        self._budget = most if outputs >= MANY_OUTPUTS else np.inf
        self._share = self._spent = 0.0
        """Of the budget, by the last step and by all."""
        self._finished: deque[Trees] = deque()

    def grow(self, total: Callable[[Advance], TreeSums], *, grouped: bool) -> Trees | None:
        """None if no tree lowers the loss of the rows that are left out."""
        settings, none = self._settings, self._roots([])
        counted, tries, counts = none, self._tries(none), np.zeros((0, 1), np.int32)
        children, splits = none, np.zeros((0, 4), np.int16)
        units, noises = np.ones(2), np.zeros(2)  # The first step only counts.
        values, rounds, losses = np.zeros((0, self._outputs)), list[Trees](), list[float]()
        for number in range(settings.steps):
            roots = self._roots(self._depths_to_start(number))
            nodes = children + roots
            level = Level(splits, nodes.folds.astype(np.int8), len(roots.folds), self._tries(nodes))
            joins = joined_cells(tries, counts, counted.ranges)
            finished = self._finished.popleft() if self._finished else None
            step = Advance(number, values, finished, level, grouped, joins, self._projection(), units, noises)
            sums = total(step)
            if len(losses) == len(rounds):
                losses.append(float(f"{sums.sizes[3]:.9g}"))
            if (
                len(losses) > OVERRUN * np.argmin(losses) + PATIENCE
                or not sums.sizes[:3].all()
                or self._spent > 1
            ):
                break
            self._share = sum(each.nbytes for each in vars(sums).values()) / self._budget
            self._spent += self._share
            values = self._values(finished, step, sums) if finished else values[:0]
            rounds += [replace(finished, values=values)] if finished else []
            children, splits = self._split(counted, tries, counts, joins, sums, units)
            counted, tries, counts = nodes, level.tries, sums.counts
            noises = self._noises(*sums.sizes[:3])
            # Powers of two, so that the last digits of a sum of floats decide nothing.
            units = 2.0 ** np.ceil(np.log2(sums.sizes[::2] / settings.folds * HEADROOM) - 31)
        kept = min(int(np.argmin(losses) * (OVERRUN if settings.folds > 1 else 1)), len(losses) - 1)
        return Trees.joined(rounds[:kept]) if kept else None

    def _noises(self, lengths: float, squares: float, curvatures: float) -> Array:
        """One row's curvature, and twice the gradients' mean length if each counts by its own length.

        Of two classes that is 1, all that an outcome can change, however rare it is. Of normal residuals
        it is 2.5 deviations.
        """
        return np.array([float(f"{size:.2g}") for size in (2 * squares / lengths, curvatures / self._rows)])

    def _depths_to_start(self, number: int) -> list[int]:
        """One round a step. The first steps start shallow ones too, which end while the pipeline fills."""
        depth = self._settings.depth
        if number < 2:
            return list(range(2, depth + 1))
        return [depth] if number + 2 * depth + 2 <= self._settings.steps else []

    def _roots(self, depths: list[int]) -> _Nodes:
        count, first = self._settings.folds, len(self._levels)
        self._deepest += depths
        self._levels += [[np.full((2, count), LEAF)] for _ in depths]
        rounds, folds = np.divmod(np.arange(count * len(depths)), count)
        ranges = np.tile(self._ranges, (len(folds), 1, 1))
        return _Nodes(first + rounds, folds, 0 * folds, folds, np.full_like(folds, self._rows), ranges)

    def _tries(self, nodes: _Nodes) -> Whole:
        typical = self._won.sum(axis=1, keepdims=True) / (self._tried.sum(axis=1, keepdims=True) + 1) + 1e-300
        rates = ((self._won / typical + 10) / (self._tried + 10)) ** FOCUS * self._allowed
        columns = int(self._allowed.sum(axis=1).max())
        count = min(columns, max(FEWEST_TRIES, round(columns**0.5)), MAX_TRIES)
        cells = np.clip(nodes.rows // 7, FEW_CELLS, CELLS)
        if self._outputs >= MANY_OUTPUTS:
            count, cells = (2 * count + 2) // 3, np.minimum(cells, FEW_CELLS)
        return drawn_tries(nodes.ranges, cells, nodes.folds, rates, count, self._random)

    def _projection(self) -> Array:
        """Orthonormal, and of an odd width, which fills whole words beside the curvature."""
        width = 1 if self._outputs == 1 else DIRECTIONS
        square = np.linalg.qr(self._random.standard_normal((max(self._outputs, width), width))).Q
        return np.ascontiguousarray(square[: self._outputs])

    def _values(self, finished: Trees, step: Advance, sums: TreeSums) -> Array:
        progress, units = max(step.number / self._settings.steps, self._spent), step.units
        rate, shrinkage = (np.interp(progress, (0, WARM_UP), ends) for ends in (RATES, SHRINKAGES))
        rate *= np.clip(self._share * self._settings.steps, 1, BOLDEST)
        G, H = np.hsplit(sums.leaves, [self._outputs])
        G = G * (1 - DOUBT * np.log(self._outputs) * step.deviations[1][0] ** 2 / (G**2.0 + 1)).clip(0)
        leaves = np.stack(np.broadcast_arrays(G * units[0], H.clip(0) * units[1]), axis=1)
        curvatures = np.maximum(leaves[:, 1].sum(axis=0), units[1]) / self._rows
        curvatures = np.maximum(curvatures, curvatures.mean())
        words, _, places = finished.layout
        steps = leaf_steps(words, places, leaves, shrinkage * curvatures)
        return np.asarray(rate * steps.clip(-LONGEST_STEP, LONGEST_STEP), np.float32)

    def _split(
        self, nodes: _Nodes, tries: Whole, counts: Whole, joins: Whole, sums: TreeSums, units: Array
    ) -> tuple[_Nodes, Whole]:
        """The children that may split in turn, and `Level.splits`."""
        settings, (_, squares, curvature, _) = self._settings, sums.sizes
        directions = sums.cells.shape[1] - 1
        cells = sums.cells * np.array([units[1], *[units[0]] * directions])
        cells[:, 0] = cells[:, 0].clip(0)
        gains, found = best_splits(tries, counts, joins, cells, SPLIT_RIDGE * curvature / self._rows)
        each, best = np.arange(len(gains)), gains.argmax(axis=1)
        noise = squares / curvature * min(directions / self._outputs, 1)
        gains, columns, (cuts, *rows) = (
            (gains[each, best] / noise).round(6),
            tries[each, best, 0],
            found[each, best].T,
        )
        trees = nodes.rounds * settings.folds + nodes.folds
        order = np.lexsort((-gains, trees))
        ranks = np.empty_like(order)
        ranks[order] = each - np.searchsorted(trees, trees[order])
        chosen = np.flatnonzero((gains > 0) & (ranks < settings.width // 2))

        self._tried *= MEMORY
        self._won *= MEMORY
        np.add.at(self._tried, (nodes.folds[:, None], tries[:, :, 0]), 1.0 * (tries[:, :, 3] > 0))
        np.add.at(self._won, (nodes.folds, columns), np.maximum(gains - CHANCE, 0))

        children = nodes[np.repeat(chosen, 2)]
        pairs = 2 * np.arange(len(chosen))
        children.ranges[pairs, columns[chosen], 1] = cuts[chosen]
        children.ranges[pairs + 1, columns[chosen], 0] = cuts[chosen] + 1
        children.rows = np.transpose(rows)[chosen].ravel()
        children.depths += 1
        children.places = np.arange(2 * len(chosen)) - np.searchsorted(children.rounds, children.rounds)
        opened = (children.rows >= 2 * FEWEST_ROWS) & (
            children.depths < np.take(self._deepest, children.rounds)
        )
        for number in np.unique(nodes.rounds):
            own, levels = chosen[nodes.rounds[chosen] == number], self._levels[number]
            levels[-1][:, nodes.places[own]] = columns[own], cuts[own]
            levels.append(np.full((2, 2 * len(own)), LEAF))
            if not opened[children.rounds == number].any():
                self._finish(np.hstack(levels))
                levels.clear()
        splits = np.tile(np.array([0, 0, CLOSED, CLOSED], np.int16), (len(each), 1))
        onward = np.where(opened, np.cumsum(opened) - 1, CLOSED).reshape(-1, 2)
        splits[chosen] = np.column_stack([columns[chosen], cuts[chosen], onward])
        return children[opened], splits

    def _finish(self, nodes: Whole) -> None:
        columns, cuts = nodes[0].astype(np.int16), nodes[1].astype(np.uint8)
        values = np.zeros((np.count_nonzero(columns == LEAF), 0))
        self._finished.append(
            Trees(self._settings.folds, np.array([len(cuts)], np.int32), columns, cuts, values)
        )
