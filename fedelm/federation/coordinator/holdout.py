"""A holdout without thin cells. Any run on all the rows, less one that holds some out, covers just those."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import counted, with_levels
from fedelm.federation.coordinator.study.suppression import WHY, small
from fedelm.federation.protocol.census import CountHoldout
from fedelm.federation.protocol.columns import CountCells
from fedelm.model.findings import FEWEST
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema

MOST_RETURNED, MOST_FOR_COLUMN = 0.25, 0.08
"""Thin levels are merged instead if the holdout would lose over these shares, in all or to one column."""


def without_thin_holdout(
    federation: Federation, schema: Schema, holdout: float, observer: Observer
) -> tuple[Schema, tuple[str, ...]]:
    """Have the held-out people of a thin cell train instead. That thins other cells, so it repeats.

    Returns the schema, less any levels that had to be merged, and warnings.
    """
    counts = counted(federation, CountCells(schema, holdout))
    if counts.people.folds[-1] < FEWEST:
        return schema, ()  # The run has no holdout, or stops.
    usual = np.append(counts.usual[0], [0] * bool(schema.options.duration))
    request, held = CountHoldout(schema, holdout, usual), counts.people.rows[1]
    while len(thin := np.flatnonzero(small((sums := federation.total(request)).people)[1:]) + 1):
        schema_left = _merged(request, sums.people, sums.rows[1], held)
        thin = thin if schema_left == request.schema else thin[:0]
        request = replace(request, schema=schema_left, thin=tuple(thin.tolist()))
    warnings, returned = [], int(held - sums.rows[1])
    pairs = zip(schema.categories, request.schema.categories, strict=True)
    if merged := [before.name for before, after in pairs if before != after]:
        text = f'the levels of {listing(merged)} of which so few are held out count as "other"'
        warnings.append(f"{WHY}, so {text}. To keep more of them, raise --holdout or leave it out.")
    text = (
        f"{WHY}, so {returned:,} of the {held:,.0f} held-out rows train instead, for a rare class or value."
    )
    if returned > 1.5 * MOST_RETURNED * held:
        warnings.append(f"{text} The scores are those of the commoner rows: raise --holdout.")
    elif returned:
        observer(Notice(text))
    return request.schema, tuple(warnings)


def _merged(request: CountHoldout, people: Array, left: float, held: float) -> Schema:
    """The schema without the thin levels of the dearest categories, given the rows `left` of those `held`."""
    schema = request.schema
    # A category's cells are its gaps, its levels and its others.
    cells = np.split(people, request.census.starts)[3 : 3 + len(schema.categories)]
    costs, lost = np.array([own[1:] @ small(own[1:]) for own in cells]), [np.zeros(len(own)) for own in cells]
    for at in np.argsort(-costs, kind="stable"):
        levels, listed = cells[at][1:-1], schema.options.field(schema.categories[at].name).levels
        scarce = left - costs.sum() < (1 - MOST_RETURNED) * held
        if (
            costs[at] > (0 if scarce else max(MOST_FOR_COLUMN * held, 2 * FEWEST))
            and levels.any()
            and not listed
        ):
            # If only the others are thin, the smallest level joins them.
            lost[at][:-2] = small(levels) | (levels == levels[levels > 0].min())
            costs[at] = 0
    return with_levels(schema, np.concatenate([[], *lost]), lambda _, own: own == 0)
