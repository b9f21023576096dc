"""Finding the table in a grid of text, as a delimited file or a worksheet holds it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Mask
from fedelm.errors import InputError, require
from fedelm.tables.cells.conversions import mask, matches
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.words import Words
from fedelm.tables.names import tidy

HEAD = 100
"""The header is sought among this many filled rows."""
SPAN = 0.75
"""A header fills this share of the cells that a full row does. A title fills less."""
_TOTAL = r"(?i)^\s*((grand )?totals?|sum|summe|gesamt|totale)\s*(\(.*\))?:?\s*$"


def filled(cells: pa.Array) -> Mask:
    return mask(pc.not_equal(pc.utf8_trim_whitespace(cells), ""))


def without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), dtype=bool)
    for column in batch.columns:
        blank &= ~filled(column)
        if not blank.any():
            return batch
    return batch.filter(~blank)


@dataclass(frozen=True)
class Layout:
    name: str
    columns: tuple[str, ...]
    skip: int
    """The filled rows above the data: titles and the header."""
    place: Callable[[int], str]
    """Where a user finds the filled row of this index."""

    def locate(self, row: int) -> str:
        return self.place(self.skip + row)

    def data(self, grid: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The data rows of a grid in which a null is a cell that its row does not have."""
        width, seen = len(self.columns), 0
        tail: list[pa.RecordBatch] = []
        for batch in map(without_blank_rows, grid):
            start = max(self.skip - seen, 0)
            rows, first = batch[start:], seen + start
            seen += len(batch)
            short = mask(rows.column(width - 1).is_null())
            long = np.any([short & False, *map(filled, rows.columns[width:])], axis=0)
            if (wrong := short | long).any():
                row = int(wrong.argmax())
                raise InputError(
                    f"{self.name}, {self.place(first + row)}: the row has {'more' if long[row] else 'fewer'} "
                    f"cells than the table's {width} columns. Correct or remove it; a cell that holds the "
                    "separator needs double quotes around it."
                )
            rows = pa.record_batch(rows.columns[:width], names=self.columns)
            if (again := _repeated_header(rows)) is not None:
                raise InputError(
                    f"{self.name}, {self.place(first + again)}: this row repeats the header. Remove it."
                )
            yield rows
            tail = [*tail[-1:], rows] if len(rows) else tail
        if tail and (total := _total(pa.Table.from_batches(tail))) is not None:
            index = seen - sum(map(len, tail)) + total
            if index >= self.skip + 2:
                raise InputError(f"{self.name}, {self.place(index)}: this is a row of totals. Remove it.")


def find_layout(name: str, top: pa.RecordBatch, header: bool, place: Callable[[int], str]) -> Layout:
    """The layout of a grid, from its first rows with the blank ones taken out."""
    require(len(top), f"{name} is empty. Export it again.")
    top = top[:HEAD]
    cells = pa.concat_arrays(top.columns)
    shape = (top.num_columns, len(top))
    full, exists = filled(cells).reshape(shape).T, mask(cells.is_valid()).reshape(shape).T
    if not header:
        return Layout(name, tidy([f"column{n + 1}" for n in range(exists[0].sum())], name), 0, place)

    # The first cell counts as filled, because data frames write their index under no name.
    counts = full[:, 1:].sum(axis=1) + 1
    row = int((counts >= SPAN * np.quantile(counts, SPAN, method="higher")).argmax())
    width = int(np.flatnonzero(full[row])[-1]) + 1
    if _looks_like_data(Words.read(cells, Notation.POINT), shape, row, width):
        raise InputError(
            f"{name}, {place(row)}: this row looks like data, not like the names of the columns. "
            "Pass --no-header to call them column1, column2, ..., or add a row of names."
        )
    names: Sequence[str] = [column[row].as_py() or "" for column in top.columns[:width]]
    return Layout(name, tidy(names, f"{name}, {place(row)}" if row else name), row + 1, place)


def _total(rows: pa.Table) -> int | None:
    """The only row that is labelled as a total, if no more than notes in the first column follow it."""
    labelled = np.flatnonzero(matches(rows.column(0).combine_chunks(), _TOTAL))
    if len(labelled) != 1:
        return None
    below = rows.slice(labelled[0] + 1)
    others = below.columns[1:] or below.columns
    return None if any(filled(cells.combine_chunks()).any() for cells in others) else int(labelled[0])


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


def _looks_like_data(words: Words, shape: tuple[int, int], row: int, width: int) -> bool:
    """Whether a supposed header resembles the rows below. Its cells would otherwise travel as names."""

    def block(values: np.ndarray) -> np.ndarray:
        return values.reshape(shape).T[row:, :width]

    numbers, absent = block(words.numbers), block(words.absent)
    numeric = ~np.isnan(numbers)
    quantities = 2 * numeric[1:].sum(axis=0) > (~absent[1:]).sum(axis=0)
    if (quantities & ~numeric[0] & ~absent[0]).any():
        return False
    labels = block(words.lower.dictionary_encode().indices.to_numpy())
    same = labels[1:] == labels[0]
    recurs = same[~same.all(axis=1)].any(axis=0) & ~absent[0]
    if numeric[0].any():
        # Numbers that rise steadily are names: 0, 1, 2 from a data frame, or years, or wavelengths.
        named = numbers[0, numeric[0]]
        rising = (np.diff(named) > 0).all() and (len(named) >= 4 or (named == np.arange(len(named))).all())
        return not rising or bool((recurs & ~numeric[0]).any())
    return bool(2 * recurs.sum() > width)
