"""The rows of the table in a grid of text, as a delimited file or a worksheet holds it."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Mask
from fedelm.errors import InputError
from fedelm.tables.account import Account, skipping
from fedelm.tables.cells.conversions import mask, matches
from fedelm.tables.table import Preamble

_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|totale|average|mean|mittelwert)\s*(\(.*\))?:?\s*$"
_QUOTE_IT = "Correct it, with double quotes around a cell that holds the separator"


def filled(cells: pa.Array) -> Mask:
    return mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))


def without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), dtype=bool)
    for column in batch.columns:
        blank &= ~filled(column)
        if not blank.any():
            return batch
    return batch.filter(~blank)


def wrong_width(long: bool, width: int) -> str:
    return f"the row has {'more' if long else 'fewer'} cells than the table's {width} columns."


def without_first(rows: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch[max(rows, 0) :]
        rows -= len(batch)


@dataclass(frozen=True)
class Places:
    """Where a user finds the grid's filled rows."""

    name: str
    unit: str
    number: Callable[[int], int]
    """The line, or the sheet's row, for the index of a filled row."""
    account: Account

    def __call__(self, index: int) -> str:
        return f"{self.unit} {self.number(index)}"

    def not_a_row(self, index: int, problem: str) -> InputError:
        number = self.number(index)
        return InputError(
            f"{self.name}, {self.unit} {number}: {problem}, or pass {skipping(self.name, [number])}."
        )


@dataclass(frozen=True)
class Layout:
    places: Places
    columns: tuple[str, ...]
    skip: int
    """The filled rows above the data: titles and the header."""
    preamble: Preamble = field(default_factory=Preamble)

    def locate(self, row: int) -> str:
        return self.places(self.skip + row)

    def data(self, grid: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The data rows of a grid in which a null is a cell that its row does not have."""
        width, seen, empty = len(self.columns), 0, 0
        tail: list[pa.RecordBatch] = []
        for whole in grid:
            batch = without_blank_rows(whole)
            empty += len(whole) - len(batch)
            start = max(self.skip - seen, 0)
            rows, first = batch[start:], seen + start
            seen += len(batch)
            short = mask(rows.column(width - 1).is_null())
            long = np.any([short & False, *map(filled, rows.columns[width:])], axis=0)
            if (wrong := short | long).any():
                row = int(wrong.argmax())
                remedy = "Correct it" if self.places.unit == "row" else _QUOTE_IT
                raise self.places.not_a_row(first + row, f"{wrong_width(long[row], width)} {remedy}")
            rows = pa.record_batch(rows.columns[:width], names=self.columns)
            if (again := _repeated_header(rows)) is not None:
                raise self.places.not_a_row(first + again, "this row repeats the header. Remove it")
            yield rows
            tail = [*tail[-1:], rows] if len(rows) else tail
        if tail and (total := _total(pa.Table.from_batches(tail))) is not None:
            index = seen - sum(map(len, tail)) + total
            if index >= self.skip + 2:
                raise self.places.not_a_row(index, "this is a row of totals. Remove it")
        self.places.account.empty = empty


def _total(rows: pa.Table) -> int | None:
    """The first row that is labelled as a total, if only other such labels and notes follow it."""
    labelled = matches(rows.column(0).combine_chunks(), _TOTAL)
    labels, first = rows.column(0).filter(labelled), int(labelled.argmax())
    if not 0 < len(labels) == len(labels.unique()):
        return None
    below = rows.slice(first).filter(~labelled[first:])
    others = below.columns[1:] or below.columns
    return None if any(filled(cells.combine_chunks()).any() for cells in others) else first


def _repeated_header(rows: pa.RecordBatch) -> int | None:
    """The first row that spells the columns' names, unless each is a level, as `smoker` may be."""
    names = [name for name in rows.schema.names if re.match(r"(?!unnamed\d+$).*[^\W\d]", name)]
    whole, counts = np.ones(len(rows), dtype=bool), []
    for name in names:
        # Each export may bring its own byte-order mark, behind which quotes stay in the cell.
        same = mask(pc.equal(pc.utf8_trim(rows.column(name), ' "\ufeff'), name))
        whole &= same
        if not whole.any():
            return None
        counts.append(same.sum())
    return int(whole.argmax()) if len(names) > 1 and min(counts) == whole.sum() else None
