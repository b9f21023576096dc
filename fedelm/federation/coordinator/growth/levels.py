"""A shrunken effect for every level of the categories that have many.

The categories take turns. With G and H a level's descent and curvature, its effect e takes a Newton step:
e <- (G + H e) / (H + ridge). The ridge is the one under which the levels' totals are most likely.
"""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Indices, ratio
from fedelm.federation.coordinator.checkpoint import Fitted
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.forest import CountLevels, SumLevels
from fedelm.forest.binning import Lookup
from fedelm.layers.forest import Effects
from fedelm.model.findings import FEWEST
from fedelm.noise import Blur

SWEEPS = 3
NOISE = 2.0
"""In deviations of the columns' residuals."""
RIDGES = np.geomspace(1e-3, 1e4, 57)
"""Those that are tried, in units of a level's mean curvature."""


def level_effects(run: Run, plain: Fitted, folds: int) -> tuple[Effects, Array] | None:
    """Fitted to the residuals of the columns. With them come the people of each level."""
    encoding, total = run.statistics.encoding, run.federation.total
    inputs = [place for place, item in enumerate(encoding.inputs) if item.role == "code"]
    if not inputs or plain.layer.rules is None:
        return None
    codes = [len(encoding.schema.categories[encoding.inputs[place].column].levels) + 1 for place in inputs]
    counts = [
        total(CountLevels(place, size, folds)).people for place, size in zip(inputs, codes, strict=True)
    ]
    starts, table = np.cumsum([0, *codes[:-1]]), np.zeros((sum(codes), encoding.schema.outputs))
    levels = Lookup(np.array(inputs, np.int32), starts.astype(np.int32), table)
    effects = Effects(levels, 0 * table, np.stack([table] * folds), plain.layer.rules, plain.Z.mean(axis=1))
    # A level may be one person apart from a level of another category.
    size = NOISE * run.loss.noise(plain.candidate.score) ** 0.5 * run.statistics.row_weight
    size *= bool(inputs[1:] and run.federation.guarded)
    blur = Blur(run.statistics.noise, np.array([size])) if size else None
    turns = list(zip(inputs, starts, map(_cells, counts), strict=True))
    for place, start, cells in [turn for turn in turns if turn[2].max() > 0] * SWEEPS:
        # The sites need no more than the effects, and the number of folds.
        sums = total(
            SumLevels(place, cells, replace(effects, masses=table[:0], outside=effects.outside[:, :0]), blur)
        )
        split, own = (cells[:, 0] != cells[:, 1])[:, None], slice(start, start + len(cells))
        rows, G, H = (
            np.insert(each, len(each), 0, axis=0)[cells] for each in (sums.rows[:, None], sums.G, sums.H)
        )
        U = G + H * table[own, None]
        whole = [np.where(split, each.sum(axis=1), each[:, 0]) for each in (rows, G, U, H)]
        masses = whole[3] + _ridges(sums.squares, np.where(split, cells.shape[1], 1) * size**2, *whole)
        table[own], effects.masses[own] = ratio(whole[2], masses), masses * (cells[:, :1] >= 0)
        for fold in range(folds):
            effects.outside[fold, own] = split * ratio(whole[2] - U[:, fold], masses - H[:, fold])
    return effects, np.concatenate(counts).sum(axis=1)


def _cells(people: Array) -> Indices:
    """`SumLevels.cells`: one for each fold of a level, or else for the whole level, or else none.

    The rows that are in no cell must not be few either, overall or in a fold, as their total follows.
    """
    sizes = people.sum(axis=1)
    named = (sizes >= FEWEST) & (np.arange(len(sizes)) > 0)
    split = named & (people.min(axis=1) >= FEWEST)
    if 0 < sizes[~named].sum() < FEWEST:
        named[np.where(named, sizes, np.inf).argmin()] = False
    rest = people[~(split := split & named)].sum(axis=0)
    if np.any((rest > 0) & (rest < FEWEST)):
        split[np.where(split, sizes, np.inf).argmin()] = False
    widths = np.where(split, people.shape[1], named)
    cells = (np.cumsum(widths) - widths)[:, None] + split[:, None] * np.arange(people.shape[1])
    return np.where(named[:, None], cells, -1).astype(np.int32)


def _ridges(squares: Array, added: Array, rows: Array, G: Array, U: Array, H: Array) -> Array:
    """For each level and output. A total U = G + H e has the variance scatter H (1 + H / ridge) + added."""
    noise, G, U, own, rows = (each[rows[:, 0] > 0] for each in (added, G, U, H + 1e-30, rows))
    within = np.maximum(squares - np.sum((G**2 - noise) / rows, axis=0), 1e-9 * squares + 1e-100)
    scatter = within / np.sum(own * (1 - 1 / rows), axis=0)
    ridges = RIDGES[:, None] * own.mean(axis=0)
    variances = (scatter * own * (1 + own / ridge) + noise for ridge in ridges)
    best = np.argmin([np.sum(np.log(each) + U**2 / each, axis=0) for each in variances], axis=0)
    return np.asarray(ridges[best, np.arange(len(best))] * (1 + ratio(added + 0 * H, scatter * H)))
