"""The one filter: how cells are joined, and counts hidden, so that none from 1 to 4 shows or follows.

A hidden count is safe if some rows could move between hidden cells and leave every shown figure as it is.
So each small count is hidden with others that leave room for such a move, and all look alike.
"""

from collections.abc import Sequence

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.model.findings import FEWEST

WHY = f"Several sites sum nothing over fewer than {FEWEST} people"
BEYOND = np.finfo(float).max
STAND_IN = 2
"""What a small count is taken to be, where a figure needs one."""


def small(counts: Array) -> Mask:
    return np.asarray((counts > 0) & (counts < FEWEST))


def joined(counts: Array, least: int = FEWEST) -> Indices:
    """Join neighbours until each cell has so many. For each place, the middle one of its cell."""
    below, ends = np.append(0, np.cumsum(counts)), [0]
    while (end := int(np.searchsorted(below, below[ends[-1]] + least))) < len(below):
        ends.append(end)
    ends[max(len(ends) - 1, 1) :] = [len(counts)]
    middles = np.searchsorted(below[1:], (below[ends[:-1]] + below[ends[1:]]) / 2)
    return np.repeat(np.maximum(middles, ends[:-1]), np.diff(ends))


def even_cuts(below: Array, total: float, count: int, least: float) -> Indices:
    """Given the rows below some edges, those nearest the quantiles that leave `least` rows in each part."""
    places = list[int]()
    for wanted in total * np.arange(1, count if len(below) else 1) / count:
        at = int(np.abs(below - wanted).argmin())
        if min(below[at] - (below[places[-1]] if places else 0), total - below[at]) >= least:
            places.append(at)
    return np.array(places, np.intp)


def padded(edges: Sequence[Array], count: int) -> Array:
    """So many for each output. The added ones lie beyond every row."""
    return np.array([np.pad(own, (0, count - len(own)), constant_values=BEYOND) for own in edges])


def blurred(parts: Array, wholes: Array, step: int = 1) -> Array:
    """Parts of known wholes. Sides from 1 to 4 all come out alike, and others are rounded to the step."""
    least = np.minimum(parts, wholes - parts)
    rough = np.where(small(least), np.minimum(STAND_IN, wholes / 2), step * np.round(least / step))
    return np.where(small(wholes), wholes / 2, np.where(parts == least, rough, wholes - rough))


def with_partner(counts: Array, hidden: Mask | None = None) -> Mask:
    """Of counts whose total is shown: the small or given ones, and the least other that is not small."""
    hidden = small(counts) if hidden is None else hidden.copy()
    if hidden.any():
        others = np.flatnonzero(~hidden & (counts >= FEWEST))
        hidden[others[counts[others].argmin()] if len(others) else slice(None)] = True
    return hidden


def hidden_counts(tables: Sequence[Array]) -> list[Mask]:
    """The first table is one column of totals by level. Each other one divides those among some groups."""
    rare = with_partner(tables[0][:, 0])[:, None]
    return [rare, *(rare | _within(table) for table in tables[1:])]


def _within(counts: Array) -> Mask:
    """For levels x groups, whose totals both ways are shown unless `with_partner` hides them."""
    totals, sizes = counts.sum(axis=1), counts.sum(axis=0)
    hidden = with_partner(totals)[:, None] | with_partner(sizes)
    for level, group in np.argwhere(small(counts) & ~hidden):
        across, down = counts[level] >= FEWEST, counts[:, group] >= FEWEST
        if across.any() and down.any():
            # The cell and the opposite corner of a rectangle could gain what the other two corners lose.
            lost = (counts + counts.sum()) * ~hidden
            cost = np.where(down[:, None] & across, lost + lost[level] + lost[:, [group]], np.inf)
            other_level, other_group = np.unravel_index(cost.argmin(), cost.shape)
            hidden[np.ix_([level, other_level], [group, other_group])] = True
        if not across.any():
            hidden[with_partner(counts[:, group], np.arange(len(totals)) == level)] = True
        if not down.any():
            hidden[:, with_partner(counts[level], np.arange(len(sizes)) == group)] = True
    return np.asarray(hidden)
