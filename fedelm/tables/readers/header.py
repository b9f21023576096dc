"""Finding the header among the first rows of a grid, and any rows below it that are not data."""

from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fedelm.arrays import Indices
from fedelm.errors import InputError, require
from fedelm.tables.account import Account, skipping
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.words import Words
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import check_width, tidy
from fedelm.tables.readers.grid import filled
from fedelm.tables.table import Preamble

HEAD = 100
"""The header is sought among this many filled rows."""
SPAN = 0.75
"""A header fills this share of the cells that a full row does. A title fills less."""
RECURRING = 4
"""In a column of levels, each occurs this often on average."""


class Row(NamedTuple):
    number: int
    """Its line, or its row in a sheet."""
    cells: list[str]


class Header(NamedTuple):
    columns: tuple[str, ...]
    skip: int = 0
    """The filled rows above the data: titles and the header."""
    preamble: Preamble = Preamble()


def find_header(name: str, unit: str, rows: list[Row], named: bool, account: Account, quoted: bool) -> Header:
    """From the first filled rows. In a `quoted` file, they open with a quote."""
    require(rows, f"{name} is empty. Export it again.")
    check_width(max(len(row.cells) for row in rows), name)
    if not named:
        return Header(tuple(f"column{n + 1}" for n in range(len(rows[0].cells))))

    head = _Head([row.cells for row in rows])
    # The first cell counts as filled, because data frames write their index under no name.
    counts = head.full[:, 1:].sum(axis=1) + 1
    row = int((counts >= SPAN * np.quantile(counts, SPAN, method="higher")).argmax())
    misfits = head.misfits(row + 1)
    data = row + 1 + len(misfits)
    # A logger's preamble or a comment may be about as wide as the table, and is then told by not fitting it.
    fitting = [at for at in range(row, data) if head.fits(at, data)]
    row = next((at for at in fitting if not rows[at].cells[0].startswith("# ")), (*fitting, row)[0])
    if row and head.has_row_names(row - 1) and head.looks_like_data(row):
        row, data = row - 1, row
    where = f"{name}, {unit} {rows[row].number}"
    if head.looks_like_data(row):
        raise InputError(
            f"{where}: this row looks like data, not like the names of the columns. "
            "Pass --no-header to call them column1, column2, ..., or add a row of names."
        )
    names = rows[row].cells[: head.widths[row]]
    if head.has_row_names(row):
        if not quoted:
            account.notes["row names"] = (
                f"{where}: the header is one name short, so each row's first cell is taken for "
                "a row name, as R writes them. If another column lacks its name, add it."
            )
        names.insert(0, "")
    account.titles = [title.number for title in rows[:row]]
    preamble = Preamble()
    if below := [each.number for each in rows[row + 1 : data]]:
        advice = (
            "this row does not look like data. If it holds units, descriptions or more names, pass "
            f"{skipping(name, below)}; if it is the header, skip the lines above it."
        )
        preamble = Preamble(len(below), bool(misfits[-len(below) :].max() > 1), advice)
    if preamble.sure:
        account.doubts["preamble"] = Doubt(name, f"{name}, {unit} {below[0]}: {preamble.advice}")
    return Header(tidy(names, where if row else name), row + 1, preamble)


class _Head:
    """The first rows of a grid, as arrays of rows x columns."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.lengths = np.array(list(map(len, rows)))
        shape = len(rows), int(self.lengths.max())
        cells = pa.array([cell for row in rows for cell in row + [""] * (shape[1] - len(row))])
        words = Words.read(cells, Notation.POINT)
        self.full, self.absent = filled(cells).reshape(shape), words.absent.reshape(shape)
        self.numbers = words.numbers.reshape(shape)
        self.labels = words.lower.dictionary_encode().indices.to_numpy().reshape(shape)
        self.widths = shape[1] - self.full[:, ::-1].argmax(axis=1)

    def fits(self, row: int, data: int) -> bool:
        """Whether a row names all the cells that are filled from row `data` on, and none that they lack."""
        if data >= len(self.widths):
            return True
        return bool(np.median(self.widths[data:]) <= self.widths[row] <= np.median(self.lengths[data:]))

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
            self.lengths[row] == width
            and (self.lengths[below] == width + 1).all()
            and (self.widths[below] > width).any()
            and len(set(first)) == len(first)
            and not (self.numbers[below, 0] % 1 > 0).any()
        )

    def looks_like_data(self, row: int) -> bool:
        """Whether a supposed header resembles the rows below. Its cells would otherwise travel as names."""
        width = self.widths[row]
        part = np.s_[row:, :width]
        numbers, absent, labels = self.numbers[part], self.absent[part], self.labels[part]
        numeric = ~np.isnan(numbers)
        quantities = 2 * numeric[1:].sum(axis=0) > (~absent[1:]).sum(axis=0)
        if (quantities & ~numeric[0] & ~absent[0]).any():
            return False
        same = labels[1:] == labels[0]
        recurs = same[~same.all(axis=1)].any(axis=0) & ~absent[0]
        if numeric[0].any():
            # Numbers that rise steadily are names: 0, 1, 2 from a data frame, or years, or wavelengths.
            named = numbers[0, numeric[0]]
            counting = (named == np.arange(len(named))).all()
            rising = counting or (len(named) >= 4 and (np.diff(named) > 0).all())
            return not rising or bool((recurs & ~numeric[0]).any())
        return bool(2 * recurs.sum() > width)
