"""What keeps a new person's outcome out of the difference of two runs' bins.

Each run draws its own bins, so no lot can be made to suit them, and one new row may be alone in a bin.
So the rows of a later lot are pooled with their neighbours in it, and a bin gets only what a whole pool
shares. Sums over all the rows need none of this, and stay exact.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from fedelm.arrays import Array, Indices, Mask, Whole
from fedelm.model.findings import FEWEST
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema

GOLDEN = (5**0.5 - 1) / 2


def by_lot(blocks: Iterable[Rows], schema: Schema) -> Iterator[Rows]:
    """The same rows, in blocks that each hold one lot's. Only a large lot takes several, all large."""
    held: dict[float, Rows] = {}
    for rows in blocks:
        for lot in np.unique(rows.lot):
            own = rows[rows.lot == lot]
            if lot:
                own = Rows.joined(schema, [held.pop(lot, own[:0]), own])
                ready = BLOCK_ROWS * (len(own) >= 2 * BLOCK_ROWS)
                own, held[lot] = own[:ready], own[ready:]
            if len(own):
                yield own
    yield from held.values()


def pools(rows: Rows, values: Array, sides: Indices | int = 0) -> tuple[Indices, Indices]:
    """The places of a later lot's rows in the order of their values, and the pool of each.

    A pool has `FEWEST` people, and spans no two `sides` but `thin` ones. Gaps and weights of 0 are in none.
    """
    places = np.flatnonzero(~np.isnan(values) & (rows.weights > 0) & (rows.lot > 0))
    person, sides = rows.person[places], np.broadcast_to(sides, len(rows))[places]
    sides = np.where(np.isin(sides, thin(person, sides)), 0, sides + 1)
    order = np.lexsort([values[places], sides])
    counts, sides = _firsts(person, sides)[order], sides[order]
    people = np.bincount(sides, counts).astype(np.intp)
    before = (np.cumsum(people) - people)[sides]
    # Those left over are shared among the side's pools.
    steps = (np.cumsum(counts) - 1 - before).clip(0) * (people // FEWEST)[sides] // people[sides]
    return places[order], before + steps


def traded(rows: Rows, values: Array, outcomes: Array | Mask, sides: Indices | int = 0) -> Indices:
    """For each row, the row whose outcome and weight it carries into a bin.

    A pool's outcomes are sorted, and dealt in an order that is not the people's and favours no end.
    """
    donors = np.arange(len(rows))
    if rows.lot.any():
        places, pool = pools(rows, values, sides)
        turns = (np.arange(len(places)) * GOLDEN + rows.lot[places] * 2**0.5) % 1
        donors[places[np.lexsort([turns, pool])]] = places[
            np.lexsort([rows.weights[places], outcomes[places], pool])
        ]
    return donors


def averaged(rows: Rows, values: Array, outcomes: Array) -> Array:
    """Each row's outcome, or its pool's mean. Traded, a quantity would still be somebody's."""
    (places, pool), outcomes = pools(rows, values), outcomes.copy()
    weights = rows.weights[places]
    outcomes[places] = np.bincount(pool, weights * outcomes[places])[pool] / np.bincount(pool, weights)[pool]
    return outcomes


def thin(person: Array, sides: Indices) -> Indices:
    """The sides of under `FEWEST` people, and the smallest other if together they are still so few."""
    people = np.bincount(sides, _firsts(person, sides))
    few, others = np.flatnonzero((people > 0) & (people < FEWEST)), np.flatnonzero(people >= FEWEST)
    if len(others) and 0 < _firsts(person[np.isin(sides, few)], 0).sum() < FEWEST:
        return np.append(few, others[people[others].argmin()])
    return few


def _firsts(person: Array, sides: Whole | int) -> Mask:
    """One row for each person on each side."""
    firsts: Mask = person == 0
    if not firsts.all():
        firsts[np.unique(sides + 1j * person, return_index=True)[1]] = True
    return firsts
