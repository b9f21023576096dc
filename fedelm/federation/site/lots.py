"""Rows arrive in lots: which new rows may join a site's totals together.

The difference of a total from before and one from after covers just the new rows. So in each cell that a run
sums over, they must come from nobody or from `FEWEST` people. The rows of a thinner cell wait for more.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.federation.site.census import Census
from fedelm.federation.site.people import People
from fedelm.model.findings import FEWEST
from fedelm.tables import hashing
from fedelm.tables.account import counted
from fedelm.tables.schema import Rows, Schema


def ready(
    blocks: Callable[[], Iterable[Rows]], new: Mask, schema: Schema, holdout: float, classes: int, least: int
) -> Mask:
    """Of the `new` rows, those that make a lot. Training and the holdout each get none, or `least`.

    A row that waits leaves its other cells thinner, so this repeats until no cell is thin.
    """
    while new.any():
        census = Census.like(chosen(blocks(), new), schema, classes)
        size = int(census.starts[-1])

        def cells(rows: Rows, census: Census = census, size: int = size) -> Indices:
            """Those of all the rows, and again of those that train."""
            own = census.cells(rows, holdout)
            return np.hstack([own, (own + size) * ((own > 0) & (rows.draw[:, None] >= holdout))])

        people = People(2 * size)
        for rows in chosen(blocks(), new):
            people.add(cells(rows), rows.person[:, None])
        thin = (people.counts > 0) & (people.counts < min(least, FEWEST))
        thin[0] = False
        judged = [(thin[cells(rows)].any(axis=1), rows.draw < holdout) for rows in chosen(blocks(), new)]
        waits, held = map(np.concatenate, zip(*judged, strict=True))
        waits |= np.where(held, held.sum(), (~held).sum()) < least
        if not waits.any():
            break
        new = new.copy()
        new[new] = ~waits
    return new


def why_waiting(rows: int, least: int) -> str:
    return (
        f"Holding back {counted(rows, 'new row')}. Rows join the totals {least:,} or more at a time, and "
        f"only with {min(least, FEWEST)} people in each class, level and kind of value that they change."
    )


def chosen(blocks: Iterable[Rows], which: Mask) -> Iterator[Rows]:
    """`which` runs over all the blocks' rows."""
    start = 0
    for rows in blocks:
        if (part := which[start : start + len(rows)]).any():
            yield rows[part]
        start += len(rows)


def value_hashes(blocks: Iterable[Rows]) -> Indices:
    """They tell parsed rows apart, whichever file or stream they came from."""
    cells = (
        np.column_stack([rows.numbers, rows.levels, rows.targets, rows.weights, rows.durations])
        for rows in filter(len, blocks)
    )
    found = (hashing.draw(list(hashing.number_tokens(own.T))) * 2**53 for own in cells)
    return np.concatenate([np.zeros(0), *found]).astype(np.int64)


def among(hashes: Indices, others: Indices) -> Mask:
    return places_in(hashes, others) >= 0


def places_in(hashes: Indices, others: Indices) -> Indices:
    """Where the others have each, or -1. Of equal rows, the first so many as they have are found."""
    order, theirs = np.argsort(hashes, kind="stable"), np.argsort(others, kind="stable")
    ordered, others, found = hashes[order], others[theirs], np.full(len(hashes), -1)
    at = np.searchsorted(others, ordered) + np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    known = at < np.searchsorted(others, ordered, "right")
    found[order[known]] = theirs[at[known]]
    return found


def moved_by(moves: Iterable[Array], draws: Array) -> Array:
    """Each move has some draws in order, and under them the draws that take their places."""
    for old, new in moves:
        if len(old):
            places = np.searchsorted(old, draws).clip(max=len(old) - 1)
            draws = np.where(old[places] == draws, new[places], draws)
    return draws


def packed(hashes: Indices) -> bytes:
    return hashes.astype("<i8").tobytes()


def unpacked(hashes: bytes) -> Indices:
    return np.frombuffer(hashes, "<i8")
