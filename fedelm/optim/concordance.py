"""The pairs behind Harrell's C. Two rows compare if one has its event while the other is still followed.

A pair is in the right order if that one has the higher score. Equal scores count as neither right nor wrong.
"""

import numpy as np

from fedelm.arrays import Array, Indices, Mask, ratio
from fedelm.optim.risk_sets import from_the_end


def leaving_order(durations: Array, events: Mask) -> Indices:
    """A row that is censored at the time of an event outlives it."""
    return np.asarray(2 * _ranks(durations) + ~events)


def pairs_of(order: Indices, events: Mask, scores: Array, weights: Array) -> Array:
    """For each row, the weight of its right pairs less its wrong ones, and of all. Each pair counts twice."""
    ranks = _ranks(scores)
    return np.asarray(
        weights
        * (events * _with_later(order, ranks, weights) + _with_later(-order, -ranks, weights * events))
    ).T


def pairs_with(table: Array, bands: tuple[Indices, Indices], order: Indices, scores: Array) -> Array:
    """The same, were each row an event, with other rows whose weights are known by bands of time and score.

    Within a band, a row is taken to lie among those as it does among its own.
    """
    time, score = bands
    later = from_the_end(table)[time] - _share_before(time, order)[:, None] * table[time]
    sides = np.sign(score[:, None] - np.arange(table.shape[1])).astype(float)
    sides[np.arange(len(score)), score] = 2 * _share_before(score, _ranks(scores)) - 1
    return np.column_stack([np.sum(later * sides, axis=1), later.sum(axis=1)])


def _ranks(values: Array) -> Indices:
    return np.unique(values, return_inverse=True)[1]


def _share_before(bands: Indices, ranks: Indices) -> Array:
    """Of the rows in each one's band. Equal ones count half, and the bands rise with the ranks."""
    ordered, sizes = np.sort(ranks), np.bincount(bands)
    middle = (np.searchsorted(ordered, ranks) + np.searchsorted(ordered, ranks, "right")) / 2
    return ratio(middle - (np.cumsum(sizes) - sizes)[bands], sizes[bands].astype(float))


def _with_later(order: Indices, ranks: Indices, weights: Array) -> Array:
    lower, higher = (_later_and_lower(order, each, weights) for each in (ranks, -ranks))
    by_order = np.argsort(order)
    later = from_the_end(np.append(weights[by_order], 0))[np.searchsorted(order[by_order], order, "right")]
    return np.array([lower - higher, later])


def _later_and_lower(order: Indices, ranks: Indices, weights: Array) -> Array:
    """For each row, the weight of those with a later order and a lower rank, in n log n steps.

    Two ranks first differ in one bit. Rows that agree in the bits above it are kept together, latest first.
    """
    ranks, found = ranks - ranks.min(initial=0), np.zeros(len(order))
    places = np.lexsort((-ranks, -order))
    for bit in reversed(range(int(ranks.max(initial=0)).bit_length())):
        above, high = ranks[places] >> (bit + 1), (ranks[places] >> bit & 1).astype(bool)
        low = weights[places] * ~high
        before = np.cumsum(low) - low
        first = np.maximum.accumulate(np.arange(len(places)) * (np.diff(above, prepend=-1) != 0))
        found[places] += high * (before - before[first])
        places = places[np.argsort(high, kind="stable")]
    return found
