"""Twins: rows that agree in several columns of many values, as one subject's visits do.

The evidence is that rows which agree in two or more such columns nearly always agree in yet another. Columns
that merely follow from each other do so too, and are told apart in two ways: by smoothness, or by arithmetic.
"""

from itertools import combinations

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array, Indices, Mask
from fedelm.tables.units.draws import Units
from fedelm.tables.units.values import Sample, Values

VARIETY, COMMON = 10, 0.15
"""A column must have so many values. One that this share of the rows has, as 0 often does, is no evidence."""
FEWEST_PAIRS, FEWEST_TWINS = 20, 0.05
"""A smaller share of the rows cannot flatter a score by much."""
MOSTLY, ALWAYS = 0.7, 0.95
SMOOTH = 0.1
"""A column follows another if their neighbours' ranks lie this close. By chance they lie a third apart."""
BEYOND_CHANCE, MOST_PAIRS = 5, 45
PROBES, NEIGHBOURS, FEWEST_SETS, TRIES = 100, 64, 20, 4
EQUAL, CLOSE = 1e-4, 0.2
"""In deviations: a reading belongs to the subject if the nearest row usually has it this close."""
GAP, GAPPED = 2.0, 0.8
"""Among independent rows, the next neighbour is twice as far once in 2^d times, with d readings."""


def twin_columns(sample: Sample, inputs: list[str]) -> tuple[str, ...]:
    """The fewest columns that tell the sets of twins apart, if there are any."""
    ranks = {name: own for name, values in sample.columns.items() if (own := _ranks(values)) is not None}
    if len(ranks) < 2:
        return ()
    # Sorted and then shuffled, so that the file's order has no say in which rows are compared.
    order = np.random.default_rng(0).permutation(np.argsort(sample.keys(*ranks)))
    names, R = np.array(list(ranks)), np.array(list(ranks.values()))[:, order]
    kept = _independent(R)
    names, R = names[kept], R[kept]
    keys = [key for start in range(len(R)) if (key := _key_from(R, start))]
    few = (name for name in inputs if len(sample.columns[name].counts) < VARIETY)
    if not keys and (coarse := [name for name in few if sample.columns[name].variety > 1.3]):
        pairs = list(combinations(range(len(R)), 2))[:MOST_PAIRS]
        R = np.vstack([R, [sample.columns[name].ranks[order] for name in coarse]])
        keys = [key for pair in pairs if (key := _coarse_key(R, list(pair), len(names)))]
        names = np.append(names, coarse)
    best = max(keys, key=lambda key: _twinned(R[key]), default=[])
    enough = best and _twinned(R[best]) >= max(FEWEST_TWINS * sample.share * len(sample), FEWEST_PAIRS)
    return tuple(sorted(names[best].tolist())) if enough else ()


def _ranks(values: Values) -> Array | None:
    """Between 0 and 1, or NaN where a cell is no evidence."""
    _, places, counts = np.unique(values.numbers, return_inverse=True, return_counts=True)
    telling = ~np.isnan(values.numbers) & (counts[places] <= COMMON * len(places))
    if telling.mean() < 0.5 or values[telling].variety < VARIETY or values[telling].counts.max() < 2:
        return None
    return np.where(telling, values.ranks, np.nan)


def _neighbours(R: Array, column: int) -> tuple[Array, Array]:
    ordered = R[:, np.argsort(R[column], kind="stable")]
    return ordered[:, :-1], ordered[:, 1:]


def _independent(R: Array) -> Mask:
    """Without the columns that are smooth functions of another, such as a length in two units."""
    kept = np.ones(len(R), bool)
    for column in range(len(R)):
        if kept[column]:
            one, other = _neighbours(R, column)
            steps = np.abs(one - other)[:, one[column] < other[column]]
            kept &= np.nansum(steps, axis=1) >= SMOOTH * np.sum(~np.isnan(steps), axis=1)
            kept[column] = True
    return kept


def _key_from(R: Array, start: int) -> list[int]:
    """Narrow down the pairs that agree in one column, each time by the column in which most agree."""
    agree, key = np.equal(*_neighbours(R, start)), [start]
    while len(key) < len(R) and (agree := agree[:, agree[key[-1]]]).shape[1] >= FEWEST_PAIRS:
        shares = agree.mean(axis=1)
        best = int(np.argmax(shares - 2 * np.isin(np.arange(len(R)), key)))
        if len(key) > 1 and shares[best] >= MOSTLY:
            alike = shares >= MOSTLY
            return [] if _computed(R[alike]) else key + [best] * bool(shares[best] >= ALWAYS)
        key.append(best)
    return []


def _coarse_key(R: Array, pair: list[int], first: int) -> list[int]:
    """Columns of few values, from the `first` on, can together stand for a third, as sex and ward do."""
    one, other = _equal_in(R, pair)
    chance = _agreeing(R[pair[:1]]) * _agreeing(R[pair[1:]])
    if one.shape[1] < FEWEST_PAIRS or _agreeing(R[pair]) < BEYOND_CHANCE * chance:
        return []
    alike = [at for at in range(first, len(R)) if np.mean(one[at] == other[at]) >= MOSTLY + 0.15]
    # A column that follows smoothly from the pair, as a band of ages does, is alike in their neighbours too.
    for column in pair:
        near, next_ = _neighbours(R, column)
        unequal = near[column] < next_[column]
        alike = [at for at in alike if np.mean((near[at] == next_[at])[unequal]) < MOSTLY]
    return pair + alike if len(alike) > 1 and _agreeing(R[alike]) < 1 / 3 else []


def _equal_in(R: Array, columns: list[int]) -> tuple[Array, Array]:
    ordered = R[:, np.lexsort(R[columns])]
    equal = (ordered[columns, :-1] == ordered[columns, 1:]).all(axis=0)
    return ordered[:, :-1][:, equal], ordered[:, 1:][:, equal]


def _computed(R: Array) -> bool:
    """Whether two columns settle the others and agree only by chance, as height and weight do with BMI."""
    R = R[:, ~np.isnan(R).any(axis=0)]
    chances = np.array([_agreeing(row[None]) for row in R])
    together = _agreeing(R)
    for pair in map(list, combinations(np.argsort(-chances)[:5], 2)):
        both, chance = _agreeing(R[pair]), chances[pair].prod()
        # Twins are no part of the pairs that chance gives, so they cannot outnumber the others.
        if together > max(1.5 * (both - chance), both / 3):
            return True
        # Rounding may keep the others from agreeing, but not from lying close.
        steps = np.abs(np.subtract(*_equal_in(R, pair)))
        close = both * ALWAYS <= together or steps.sum() < SMOOTH * np.count_nonzero(steps)
        if close and both < BEYOND_CHANCE * chance:
            return True
    return False


def _sizes(R: Array) -> Indices:
    ordered = R[:, np.lexsort(R)]
    return np.diff(np.flatnonzero(np.r_[True, (ordered[:, 1:] != ordered[:, :-1]).any(axis=0), True]))


def _agreeing(R: Array) -> float:
    """The share of all pairs of rows."""
    sizes = _sizes(R)
    return float(sizes @ (sizes - 1) / max(R.shape[1], 1) ** 2)


def _twinned(R: Array) -> int:
    sizes = _sizes(R)
    return int(sizes[sizes > 1].sum())


def near_twins(sample: Sample, inputs: list[str]) -> Units | None:
    """Rows that nearly repeat in several readings, as one subject's measurements do.

    The evidence is a gap: most rows have a few close neighbours, and the next one lies far beyond those.
    """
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
            key = tuple(names[close].tolist())
            return Units(kind="twins", key=key, centres=centres, scales=scales[close])
    return None


def _gap(X: Array) -> float | None:
    """The distance that parts a row's close neighbours from the others."""
    distances = np.sqrt(np.sort(_squares(X), axis=1)[:, :NEIGHBOURS])
    places = np.argmax(distances[:, 1:] / (distances[:, :-1] + EQUAL), axis=1)
    inner, outer = (distances[np.arange(PROBES), places + step] for step in (0, 1))
    # Equal rows leave a gap too, but may be equal by chance.
    found = np.mean((outer > GAP * inner) & (inner > EQUAL)) >= GAPPED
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
