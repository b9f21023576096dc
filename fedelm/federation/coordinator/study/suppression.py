"""Which counts of a table to hide, so that none from 1 to 4 shows or follows from the others by subtraction.

A hidden count is safe if some rows could move between hidden cells and leave every shown figure as it is.
So each small count is hidden with others that leave room for such a move, and all look alike.
"""

from collections.abc import Sequence

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.model.findings import FEWEST


def small(counts: Array) -> Mask:
    return np.asarray((counts > 0) & (counts < FEWEST))


def uncoded(counts: Array) -> Array:
    """Given each column's rows with a value and with each of `CODES`: those without its commonest code."""
    return np.asarray(counts[..., 0] - counts[..., 1:].max(axis=-1))


def few_values(counts: Array) -> Mask:
    """Whether a column's sums would be a few rows' own, as they also are when all the others hold 0."""
    return np.asarray(small(counts[..., 0]) | small(uncoded(counts)))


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
