"""Finding the header among the first rows of a grid, and any rows below it that are not data."""

from itertools import takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from fedelm.arrays import Indices
from fedelm.errors import InputError, require
from fedelm.tables.account import skipping
from fedelm.tables.cells.conversions import mask
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.words import Words
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import tidy
from fedelm.tables.readers.grid import Layout, Places, filled
from fedelm.tables.table import Preamble

HEAD = 100
"""The header is sought among this many filled rows."""
SPAN = 0.75
"""A header fills this share of the cells that a full row does. A title fills less."""
RECURRING = 4
"""In a column of levels, each occurs this often on average."""


def find_layout(places: Places, top: pa.RecordBatch, header: bool, quoted: bool = False) -> Layout:
    """The layout of a grid, from its first filled rows. In a `quoted` file, the rows open with a quote."""
    name = places.name
    require(len(top), f"{name} is empty. Export it again.")
    head = _Head(top[:HEAD])
    if not header:
        return Layout(places, tidy([f"column{n + 1}" for n in range(head.exists[0].sum())], name), 0)

    # The first cell counts as filled, because data frames write their index under no name.
    counts = head.full[:, 1:].sum(axis=1) + 1
    row = int((counts >= SPAN * np.quantile(counts, SPAN, method="higher")).argmax())
    misfits = head.misfits(row + 1)
    data = row + 1 + len(misfits)
    # A logger's preamble or a comment may be about as wide as the table, and is then told by not fitting it.
    fitting = [at for at in range(row, data) if head.fits(at, data)]
    row = next((at for at in fitting if not str(top.column(0)[at]).startswith("# ")), (*fitting, row)[0])
    if row and head.has_row_names(row - 1) and head.looks_like_data(row):
        row, data = row - 1, row
    if head.looks_like_data(row):
        raise InputError(
            f"{name}, {places(row)}: this row looks like data, not like the names of the columns. "
            "Pass --no-header to call them column1, column2, ..., or add a row of names."
        )
    names = [column[row].as_py() or "" for column in top.columns[: head.widths[row]]]
    if head.has_row_names(row):
        if not quoted:
            places.account.notes["row names"] = (
                f"{name}, {places(row)}: the header is one name short, so each row's first cell is taken for "
                "a row name, as R writes them. If another column lacks its name, add it."
            )
        names.insert(0, "")
    places.account.titles = [places.number(at) for at in range(row)]
    preamble = Preamble()
    if below := range(row + 1, data):
        advice = (
            "this row does not look like data. If it holds units, descriptions or more names, pass "
            f"{skipping(name, map(places.number, below))}; if it is the header, skip the lines above it."
        )
        preamble = Preamble(len(below), bool(misfits[-len(below) :].max() > 1), advice)
    if preamble.sure:
        places.account.doubts["preamble"] = Doubt(name, f"{name}, {places(row + 1)}: {preamble.advice}")
    return Layout(places, tidy(names, f"{name}, {places(row)}" if row else name), row + 1, preamble)


class _Head:
    """The first rows of a grid, as arrays of rows x columns."""

    def __init__(self, top: pa.RecordBatch) -> None:
        cells = pa.concat_arrays(top.columns)
        words = Words.read(cells, Notation.POINT)
        labels = words.lower.dictionary_encode().indices.to_numpy()

        def grid(values: Any) -> Any:
            return values.reshape(top.num_columns, len(top)).T

        self.full, self.exists = grid(filled(cells)), grid(mask(cells.is_valid()))
        self.numbers, self.absent, self.labels = grid(words.numbers), grid(words.absent), grid(labels)
        self.widths = top.num_columns - self.full[:, ::-1].argmax(axis=1)

    def fits(self, row: int, data: int) -> bool:
        """Whether a row names all the cells that are filled from row `data` on, and none that they lack."""
        if data >= len(self.widths):
            return True
        return bool(np.median(self.widths[data:]) <= self.widths[row] <= np.median(self.exists[data:].sum(1)))

    def misfits(self, start: int) -> Indices:
        """For the first rows in which no cell is like its column's others, how many are unlike them."""
        present, numeric, labels = ~self.absent[start:], ~np.isnan(self.numbers[start:]), self.labels[start:]
        quantities = 2 * numeric.sum(axis=0) > present.sum(axis=0)
        distinct = 1 + np.count_nonzero(np.diff(np.sort(labels, axis=0), axis=0), axis=0)
        levels = ~quantities & (RECURRING * distinct <= present.sum(axis=0))

        def unlike(row: int) -> int:
            recurs = (labels == labels[row]).sum(axis=0) > 1
            usual = present[row] & ((quantities & numeric[row]) | (levels & recurs))
            return 0 if usual.any() else int((present[row] & (quantities | levels)).sum())

        return np.array(list(takewhile(bool, map(unlike, range(len(labels))))), dtype=np.intp)

    def has_row_names(self, row: int) -> bool:
        """Whether every row has one cell more than the header, and a first cell of its own."""
        width, below = self.widths[row], slice(row + 1, None)
        first = self.labels[below, 0]
        return bool(
            self.exists[row].sum() == width
            and (self.exists[below].sum(axis=1) == width + 1).all()
            and (self.widths[below] > width).any()
            and len(set(first)) == len(first)
            and not (self.numbers[below, 0] % 1 > 0).any()
        )

    def looks_like_data(self, row: int) -> bool:
        """Whether a supposed header resembles the rows below. Its cells would otherwise travel as names."""
        width = self.widths[row]
        numbers, absent, labels = (part[row:, :width] for part in (self.numbers, self.absent, self.labels))
        numeric = ~np.isnan(numbers)
        quantities = 2 * numeric[1:].sum(axis=0) > (~absent[1:]).sum(axis=0)
        if (quantities & ~numeric[0] & ~absent[0]).any():
            return False
        same = labels[1:] == labels[0]
        recurs = same[~same.all(axis=1)].any(axis=0) & ~absent[0]
        if numeric[0].any():
            # Numbers that rise steadily are names: 0, 1, 2 from a data frame, or years, or wavelengths.
            named = numbers[0, numeric[0]]
            rising = (np.diff(named) > 0).all() and (
                len(named) >= 4 or (named == np.arange(len(named))).all()
            )
            return not rising or bool((recurs & ~numeric[0]).any())
        return bool(2 * recurs.sum() > width)
