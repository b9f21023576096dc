"""The rows of the table in a grid of text, as a delimited file or a worksheet holds it."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Mask
from fedelm.errors import InputError
from fedelm.tables.account import skipping
from fedelm.tables.cells.conversions import mask, matches
from fedelm.tables.table import Table

_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|totale|average|mean|mittelwert)\s*(\(.*\))?:?\s*$"


def filled(cells: pa.Array) -> Mask:
    return mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), dtype=bool)
    for column in batch.columns:
        blank &= ~filled(column)
        if not blank.any():
            return batch
    return batch.filter(~blank)


def wrong_width(long: bool, width: int) -> str:
    return f"the row has {'more' if long else 'fewer'} cells than the table's {width} columns."


def not_a_row(name: str, place: str, problem: str, *others: int) -> InputError:
    """`place` is like `line 3`. The remedy skips that, and the other lines."""
    return InputError(
        f"{name}, {place}: {problem}, or pass {skipping(name, [int(place.split()[1]), *others])}."
    )


def data_rows(table: Table) -> Table:
    """Without the blank rows, which `locate` does not count. A second header or a total is an error."""

    def read() -> Iterator[pa.RecordBatch]:
        seen, empty, tail = 0, 0, list[pa.RecordBatch]()
        for whole in table.read():
            rows = _without_blank_rows(whole)
            if (again := repeated_header(rows)) is not None:
                raise not_a_row(
                    table.name, table.locate(seen + again), "this row repeats the header. Remove it"
                )
            yield rows
            seen, empty = seen + len(rows), empty + len(whole) - len(rows)
            tail = [*tail[-1:], rows] if len(rows) else tail
        total = _total(pa.Table.from_batches(tail)) if tail else None
        if total is not None and (index := seen - sum(map(len, tail)) + total) >= 2:
            raise not_a_row(table.name, table.locate(index), "this is a row of totals. Remove it")
        table.account.empty = empty

    return replace(table, read=read)


def _total(rows: pa.Table) -> int | None:
    """The first row that is labelled as a total, if only other such labels and notes follow it."""
    labelled = matches(rows.column(0).combine_chunks(), _TOTAL)
    labels, first = rows.column(0).filter(labelled), int(labelled.argmax())
    if not 0 < len(labels) == len(labels.unique()):
        return None
    below = rows.slice(first).filter(~labelled[first:])
    others = below.columns[1:] or below.columns
    return None if any(filled(cells.combine_chunks()).any() for cells in others) else first


def repeated_header(rows: pa.RecordBatch) -> int | None:
    """The first row that spells the columns' names, unless each is a level, as `smoker` may be."""
    names = [name for name in rows.schema.names if re.match(r"(?!unnamed\d+$).*[^\W\d]", name)]
    whole, counts = np.ones(len(rows), dtype=bool), []
    for name in names:
        same = mask(pc.equal(pc.utf8_trim(rows.column(name), " "), name))
        whole &= same
        if not whole.any():
            return None
        counts.append(same.sum())
    return int(whole.argmax()) if len(names) > 1 and min(counts) == whole.sum() else None
