"""A holdout without thin cells. Any run on all the rows, less one that holds some out, covers just those."""

from dataclasses import replace

import numpy as np

from fedelm.events import Notice, Observer
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import counted, with_levels
from fedelm.federation.coordinator.study.suppression import WHY, small
from fedelm.federation.protocol.census import CountHoldout
from fedelm.federation.protocol.columns import CountCells
from fedelm.model.findings import FEWEST
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema

MOST_RETURNED = 0.1
"""The share of the holdout that one column's rare levels may take from it. Beyond that, they are merged."""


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
    spare = np.full(len(schema.categories), max(MOST_RETURNED * counts.people.folds[-1], 2 * FEWEST))
    listed = np.array([bool(schema.options.field(each.name).levels) for each in schema.categories], bool)
    while (
        thin := small((sums := federation.total(request)).people) & (np.arange(len(sums.people)) > 0)
    ).any():
        # A category's cells are its gaps, its levels and its others.
        cells = np.split(sums.people * thin, request.census.starts)[3 : 3 + len(spare)]
        costs = np.array([own[1:-1].sum() for own in cells])
        if (merging := (costs > spare) & ~listed).any():
            lost = np.concatenate(
                [np.roll(own, -1) * merges for own, merges in zip(cells, merging, strict=True)]
            )
            request = replace(
                request, schema=with_levels(request.schema, lost, lambda _, own: own == 0), thin=()
            )
        else:
            request, spare = replace(request, thin=tuple(np.flatnonzero(thin).tolist())), spare - costs
    warnings, returned = [], int(held - sums.rows[1])
    pairs = zip(schema.categories, request.schema.categories, strict=True)
    if merged := [before.name for before, after in pairs if before != after]:
        text = f'the levels of {listing(merged)} of which so few are held out count as "other"'
        warnings.append(f"{WHY}, so {text}. To keep more of them, raise --holdout or leave it out.")
    text = (
        f"{WHY}, so {returned:,} of the {held:,.0f} held-out rows train instead, for a rare class or value."
    )
    if returned > held / 4:
        warnings.append(f"{text} The scores are those of the commoner rows: raise --holdout.")
    elif returned:
        observer(Notice(text))
    return request.schema, tuple(warnings)
