"""A regression's complete cases. A gap that is filled with the mean leaves the other columns confounded."""

from dataclasses import replace
from itertools import compress

from fedelm.errors import PolicyError, require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import by_category
from fedelm.federation.protocol.columns import CountCells
from fedelm.model.findings import FEWEST
from fedelm.tables.account import counted
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema

_REMEDY = "To keep them, --ignore such a column or pass --fill-gaps."


def complete_cases(
    federation: Federation, schema: Schema, holdout: float
) -> tuple[Schema, int, tuple[str, ...]]:
    """The schema that skips the rows with a gap, how many training rows those are, and a warning.

    A few people stay in, with their gaps filled: a total without them, less one with them, would show them.
    """
    before, complete = federation.total(CountCells(schema, holdout)), replace(schema, complete=True)
    gaps = [
        *before.numbers[0, : len(schema.numbers), 1],
        *(each[-1] for each in by_category(schema, before.levels[0])),
    ]
    if not any(gaps):
        return complete, 0, ()
    names = listing(
        list(
            dict.fromkeys(item.name for item in compress((*schema.number_features, *schema.categories), gaps))
        )
    )
    try:
        left = int(federation.total(CountCells(complete, holdout, cells=False)).rows[0])
    except PolicyError as error:
        raise PolicyError(
            f"{error.message} A regression skips the rows with a gap in {names}. {_REMEDY}"
        ) from None
    rows = int(before.rows[0])
    people = rows - left if before.groups[0] == rows else max(gaps)
    if federation.guarded and people < FEWEST:
        return schema, 0, ()
    require(
        left >= min(FEWEST, rows // 2 + 1),
        f"Hardly a row is without a gap in {names}, and a regression skips the others. {_REMEDY}",
    )
    text = f"The regression skips {counted(rows - left, 'row')} of {rows:,} for a gap in {names}. {_REMEDY}"
    return complete, rows - left, (text,)
