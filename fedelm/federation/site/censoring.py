"""Rows whose follow-up may end before their event."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.federation.site.cells import counting
from fedelm.optim.risk_sets import life_table
from fedelm.tables.schema import Rows, Schema


def follow_up(blocks: Iterable[Rows]) -> tuple[Array, Mask, Array, Array]:
    """The durations, the events, the weights and the people."""
    found = [np.array([rows.durations, rows.targets[:, 0], rows.weights, rows.person]) for rows in blocks]
    durations, targets, weights, people = np.hstack([np.zeros((4, 0)), *found])
    return durations, targets > 0, weights, people


def at_horizon(
    blocks: Callable[[], Iterable[Rows]], schema: Schema, horizon: float, between: tuple[float, ...] = ()
) -> Iterator[Rows]:
    """The rows as two classes: whether the event came by the horizon.

    One that was censored before it has weight 0. The others stand in for it, each weighted by one over the
    chance, at this site, of being followed so long. A site that followed no one so long counts for nothing.

    The weights at a horizon `between` two times lie on the line between theirs, so no horizon tells more than
    those two. A row with its event between them then comes twice, once in each class.
    """
    durations, events, weights, _ = follow_up(counting(blocks(), schema))
    moments, ended, followed = life_table(durations, events, weights)
    # Where times tie, the events come first.
    stays = 1 - ratio(life_table(durations, ~events, weights)[1], followed - ended)
    chances = np.cumprod(np.append(1, stays))
    start, end = between or (horizon, horizon)
    share = (horizon - start) / (end - start) if between else 1.0
    last = moments[chances[:-1] > 1e-9].max(initial=0) if chances[-1] <= 1e-9 else np.inf

    def by(time: float, rows: Rows) -> Array:
        """Each row's weight without the event, and with it."""
        ends = (rows.targets[:, 0] > 0) & (rows.durations <= time)
        chance = chances[np.searchsorted(moments, np.minimum(rows.durations, time))]
        known = np.array([~ends & (rows.durations >= time), ends]) & (start <= last)
        return np.asarray(known * ratio(rows.weights, chance))

    for rows in blocks():
        well, ill = (1 - share) * by(start, rows) + share * by(min(end, last), rows)
        targets = np.where(rows.targets > 0, ill[:, None] > 0, rows.targets)
        both = (ill > 0) & (well > 0)
        # One that comes twice is still one person in a pool.
        rows = replace(
            rows, person=np.where(both & (rows.person == 0) & (rows.lot > 0), rows.draw, rows.person)
        )
        yield replace(rows, targets=targets, weights=np.where(ill > 0, ill, well))
        if both.any():
            yield replace(rows, targets=0 * targets, weights=well)[both]
