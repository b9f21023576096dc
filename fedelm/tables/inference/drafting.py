"""A first dictionary, from what a survey found."""

from typing import Any

from fedelm.tables.description import Column
from fedelm.tables.inference.survey import Survey
from fedelm.tables.inference.tally import Tally
from fedelm.tables.names import repeats


def table_schema(found: Survey) -> dict[str, Any]:
    """A Frictionless Table Schema. It has no bounds, which would be the values of single cells."""
    columns = {column.name: column for column in found.describe(None).columns}
    again = repeats(found.source.columns)
    return {"fields": [_field(t, columns[t.name]) for t in found.tallies if t.name not in again]}


def _field(tally: Tally, column: Column) -> dict[str, Any]:
    field: dict[str, Any] = {"name": tally.name, "type": "any"}
    if column.kind == "category":
        field["type"] = "string"
        if levels := tally.levels(every=True):
            # Numbers among the levels were matched by value, as a declared string is not.
            field |= {"type": "any" if tally.numbers else "string", "constraints": {"enum": list(levels)}}
    elif column.kind == "time" or (column.kind == "mixed" and tally.times > tally.numbers):
        field["type"] = "datetime" if tally.date and tally.clock else "date" if tally.date else "time"
    elif column.kind in ("number", "mixed") and not column.counter:
        field["type"] = "duration" if column.duration else "number"
    elif column.kind in ("identifier", "text") and tally.words:
        field["type"] = "string"
    return field
