"""Rows whose follow-up may end before their event."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.optim.risk_sets import life_table
from fedelm.tables.schema import Rows, Schema, usable


def sound(blocks: Iterable[Rows], schema: Schema) -> Iterator[Rows]:
    return (rows[usable(rows, schema) & (rows.weights > 0)] for rows in blocks)


def follow_up(blocks: Iterable[Rows]) -> tuple[Array, Mask, Array, Array]:
    """The durations, the events, the weights and the people."""
    found = [np.array([rows.durations, rows.targets[:, 0], rows.weights, rows.person]) for rows in blocks]
    durations, targets, weights, people = np.hstack([np.zeros((4, 0)), *found])
    return durations, targets > 0, weights, people


def at_horizon(blocks: Callable[[], Iterable[Rows]], schema: Schema, horizon: float) -> Iterator[Rows]:
    """The rows as two classes: whether the event came by the horizon.

    One that was censored before it has weight 0. The others stand in for it, each weighted by one over the
    chance, at this site, of being followed so long. A site that followed no one so long counts for nothing.
    """
    durations, events, weights, _ = follow_up(sound(blocks(), schema))
    moments, ended, followed = life_table(durations, events, weights)
    # Where times tie, the events come first.
    stays = 1 - ratio(life_table(durations, ~events, weights)[1], followed - ended)
    chances = np.cumprod(np.append(1, stays))
    reaches = chances[np.searchsorted(moments, horizon)] > 1e-9
    for rows in blocks():
        ends = (rows.targets[:, 0] > 0) & (rows.durations <= horizon)
        known = reaches & (ends | (rows.durations >= horizon))
        chance = chances[np.searchsorted(moments, np.minimum(rows.durations, horizon))]
        targets = np.where(rows.targets > 0, ends[:, None], rows.targets)
        yield replace(rows, targets=targets, weights=ratio(rows.weights * known, chance))
