"""Near twins: rows that nearly repeat in several readings, as one subject's measurements do.

The evidence is a gap: most rows have a few close neighbours, and the next one lies far beyond those.
"""

from collections.abc import Sequence

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.tables.units.draws import Units
from fedelm.tables.units.values import Sample

PROBES, NEIGHBOURS, FEWEST_SETS, TRIES = 100, 64, 20, 4
EQUAL, CLOSE = 1e-4, 0.2
"""In deviations: a reading belongs to the subject if the nearest row usually has it this close."""
GAP, MOSTLY = 2.0, 0.8
"""Among independent rows, the next neighbour is twice as far once in 2^d times, with d readings."""


def near_twins(sample: Sample, inputs: Sequence[str]) -> Units | None:
    names = np.array([name for name in inputs if sample.columns[name].is_measured])
    if len(names) < 3:
        return None
    X = np.column_stack([sample.columns[name].numbers for name in names])
    X = X[np.argsort(sample.keys(*names))]  # So the file's order has no say.
    X = X[np.isfinite(X).all(axis=1)]
    if len(X) <= PROBES:
        return None
    scales = X.std(axis=0) + np.finfo(float).tiny
    X = X / scales
    steps = np.median(np.abs(X[:PROBES] - X[_squares(X).argmin(axis=1)]), axis=0)
    # Among many visits even a reading that changes has a close one, so the loosest are dropped in turn.
    for count in range(int(np.sum(steps < CLOSE)), 2, -1)[:TRIES]:
        close = np.sort(np.argsort(steps)[:count])
        if (radius := _gap(X[:, close])) and len(centres := _thinned(X[:, close], radius)) >= FEWEST_SETS:
            return Units(
                kind="twins", key=tuple(names[close].tolist()), centres=centres, scales=scales[close]
            )
    return None


def _gap(X: Array) -> float | None:
    """The distance that parts a row's close neighbours from the others."""
    distances = np.sqrt(np.sort(_squares(X), axis=1)[:, :NEIGHBOURS])
    places = np.argmax(distances[:, 1:] / (distances[:, :-1] + EQUAL), axis=1)
    inner, outer = (distances[np.arange(PROBES), places + step] for step in (0, 1))
    # Equal rows leave a gap too, but may be equal by chance.
    found = np.mean((outer > GAP * inner) & (inner > EQUAL)) >= MOSTLY
    return float(np.median(np.sqrt(inner * outer))) if found else None


def _squares(X: Array) -> Array:
    """From each of the first rows to every other."""
    X = X - X.mean(axis=0)
    norms = np.sum(X**2, axis=1)
    squares = np.maximum(norms[:PROBES, None] + norms - 2 * X[:PROBES] @ X.T, 0)
    np.fill_diagonal(squares, np.inf)
    return np.asarray(squares)


def _thinned(X: Array, radius: float) -> Array:
    """One row of each set."""
    tree, kept = scipy.spatial.KDTree(X), np.ones(len(X), bool)
    for at, row in enumerate(X):
        if kept[at]:
            kept[tree.query_ball_point(row, radius)] = False
            kept[at] = True
    return X[kept]
