"""The columns that a forest's trees split on: the inputs, orders of levels, and differences of numbers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.checkpoint import Fitted
from fedelm.federation.coordinator.growth.columns import places_of
from fedelm.federation.coordinator.problems import Run
from fedelm.forest.binning import BEYOND, EDGES, Binning, Lookup, padded
from fedelm.forest.steps import CELLS
from fedelm.layers.forest import Effects

ORDERS = 2
"""With several outputs, a category's levels are ordered along so many of their effects' main directions."""
ALIKE = 0.25
"""The least correlation of two columns whose difference is split on too."""
ALL = -1


class _Column(NamedTuple):
    values: Array
    """A weight for each input, or a rank for each level of a coded one."""
    edges: Array
    fold: int = ALL
    """An order of levels by their effects is for one fold alone."""


def binning_for(
    run: Run, plain: Fitted, effects: Effects | None, people: Array, folds: int, readable: bool
) -> tuple[Binning, Mask]:
    """With the columns that each fold may use. `people` are those of the `effects`' levels."""
    inputs, edges = run.statistics.encoding.inputs, run.distributions.edges
    assert edges is not None
    ordered = [] if readable else list(_ordered(run, plain, folds))
    sums = [column for _, column in ordered] + ([] if readable else list(_differences(run, edges)))
    coded = list(_coded(run, effects, people)) if effects else []
    alone = (edges[:, 0] < BEYOND) & ~np.isin(
        np.arange(len(inputs)), [at for own, _ in ordered for at in own]
    )
    tables, made = [np.empty(0), *(column.values for _, column in coded)], sums + [each for _, each in coded]
    starts = np.cumsum([len(table) for table in tables[:-1]], dtype=np.int32)
    binning = Binning(
        np.flatnonzero(alone).astype(np.int32),
        np.reshape([column.values for column in sums], (len(sums), len(inputs))).T,
        Lookup(np.array([place for place, _ in coded], np.int32), starts, np.concatenate(tables)),
        np.vstack([edges[alone], *(padded(column.edges) for column in made)]),
    )
    owners = np.array([ALL] * alone.sum() + [column.fold for column in made])
    return binning, ((owners == ALL) | (owners == np.arange(folds)[:, None])) & (binning.edges[:, 0] < BEYOND)


def _ordered(run: Run, plain: Fitted, folds: int) -> Iterator[tuple[list[int], _Column]]:
    """Sums of a category's indicators, which stand in for those inputs."""
    inputs = run.statistics.encoding.inputs
    weights = np.zeros((len(inputs), *plain.Z.shape[1:]))
    weights[places_of(plain.layer)] = plain.Z[1:]
    for column in {item.column for item in inputs if item.role == "level"}:
        places = [at for at, item in enumerate(inputs) if (item.role, item.column) == ("level", column)]
        shares = np.array([inputs[at].mean for at in places])
        by_fold = np.resize(weights[places].swapaxes(0, 1), (folds, len(places), weights.shape[2]))
        for fold, ranks in _orders(shares, by_fold) if len(places) > 2 else ():
            # The indicators are centred. A missing cell lies at zero, which must not be an edge.
            edges = np.unique(np.append(ranks, 0))[:-1] + 0.4321 - ranks @ shares
            yield places, _Column(np.bincount(places, ranks, len(inputs)).astype(float), edges, fold)


def _differences(run: Run, edges: Array) -> Iterator[_Column]:
    """Of the most alike columns, such as two prices. A tree needs many splits to find their gap."""
    covariance, numbers = run.guess.covariance, np.flatnonzero(edges[:, CELLS] < BEYOND)
    if covariance is None:
        return
    one, other = numbers[np.array(np.triu_indices(len(numbers), 1))]
    ties = (covariance[one, other] / np.sqrt(covariance[one, one] * covariance[other, other])).round(6)
    for pair in np.argsort(-np.abs(ties), kind="stable")[: min(len(numbers), np.sum(np.abs(ties) > ALIKE))]:
        weights = np.bincount([one[pair], other[pair]], [1, -np.sign(ties[pair])], len(edges)).astype(float)
        cuts = np.quantile(run.synthetic(1024) @ weights, (np.arange(EDGES) + 0.5) / EDGES)
        yield _Column(weights, cuts.round(5) + 1e-7)


def _coded(run: Run, effects: Effects, people: Array) -> Iterator[tuple[int, _Column]]:
    """Orders of the levels of each category that has many, with its input."""
    for place, start in zip(effects.levels.inputs, effects.levels.starts, strict=True):
        own = slice(start, start + 1 + run.statistics.encoding.inputs[place].level)
        for fold, ranks in _orders(people[own] * (effects.masses[own, 0] > 0), effects.outside[:, own]):
            yield place, _Column(ranks, np.unique(ranks)[:-1] + 0.5, fold)


def _orders(sizes: Array, effects: Array) -> Iterator[tuple[int, Array]]:
    """Ranks of the levels: by their sizes for `ALL` folds, and by each fold's own effects."""
    values = [(ALL, sizes / (sizes.max() or 1))]
    for fold, own in enumerate(effects):
        axes = np.linalg.svd(own * np.sqrt(sizes)[:, None], full_matrices=False).Vh[:ORDERS]
        values += [(fold, own @ axis * np.sign(axis[np.abs(axis).argmax()])) for axis in axes]
    for owner, each in values:
        # Zero has a rank too: that of the levels which have no effect of their own.
        *ranks, zero = np.unique(np.append(each, 0).round(9), return_inverse=True)[1]
        scale = min(1, (EDGES - 1) / max(*ranks, zero, 1))
        yield owner, np.floor(scale * np.array(ranks)) - np.floor(scale * zero)
