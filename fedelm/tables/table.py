"""One file or frame as its reader presents it, and a batch of its rows that knows where it came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fedelm.arrays import Indices, Mask
from fedelm.errors import InputError
from fedelm.tables.account import Account
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.options import DecimalMark, FileOptions


@dataclass(frozen=True)
class Dialect:
    """What the top of a delimited file shows, and the lines appended to it later do not."""

    separator: str
    columns: tuple[str, ...]
    decimal: DecimalMark | None
    """The decimal mark, if the file or the user has settled it."""


@dataclass(frozen=True)
class Preamble:
    """The rows just below the header that resemble none of the others, as a row of units does."""

    rows: int = 0
    sure: bool = False
    advice: str = ""


@dataclass(frozen=True, kw_only=True)
class Table:
    name: str
    columns: tuple[str, ...]
    read: Callable[[], Iterator[pa.RecordBatch]]
    notation: Notation = Notation.PLAIN
    notations: dict[str, Notation] = field(default_factory=dict)
    """Of the columns whose own numbers show one. An open table has them by canonical name."""
    locate: Callable[[int], str] = lambda index: f"row {index + 1}"
    """Where a user finds the data row of this index. It may read the file again, so it serves errors only."""
    sparse: bool = False
    """Whether a column that is not listed is all zeros."""
    declares_categories: bool = False
    """Whether a dictionary type marks a category on purpose. In Parquet it may only save space."""
    typed_cells: bool = False
    """Whether some of its texts were numbers or times in the file, as a workbook's are."""
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    """The labels that a statistics package gives a column's codes. They are keyed like `notations`."""
    options: FileOptions = field(default_factory=FileOptions)
    recodes: dict[str, dict[str, str]] = field(default_factory=dict)
    """By a column's canonical name, the cells that `--recode` replaces."""
    date_orders: dict[str, str | None] = field(default_factory=dict)
    """What each column's dates have shown their order to be, once someone has looked."""
    cells: dict[object, Any] | None = None
    """Of a table that is read many times, each column's latest `Cells`, if they are few."""
    dialect: Dialect | None = None
    preamble: Preamble = Preamble()
    account: Account = field(default_factory=Account)
    only: Mask | None = None
    """Which of its rows are read at all. Any that were added after these are not."""
    lots: Indices | None = None
    """At a served site, each row's `Rows.lot`."""
    sieve: "Callable[[Chunk], Chunk] | None" = None
    """Leaves out some rows of each chunk. The account, and the order of day and month, come from all."""

    def error(self, problem: str, detail: str = "") -> InputError:
        error = InputError(f"{self.name}, {problem}", detail)
        error.table = self.name
        return error

    def with_columns(self, names: tuple[str, ...], cells: Sequence[int | pa.Scalar]) -> "Table":
        """Each is one of its own, by place, or the same in every row."""

        def made(batch: pa.RecordBatch) -> pa.RecordBatch:
            arrays = [batch[each] if isinstance(each, int) else pa.repeat(each, len(batch)) for each in cells]
            return pa.record_batch(arrays, names=names)

        if names == self.columns:
            return self
        return replace(self, columns=names, read=lambda: map(made, self.read()))

    def chunks(self) -> Iterator["Chunk"]:
        if self.sieve:
            sieved = map(self.sieve, replace(self, sieve=None).chunks())
            yield from (chunk for chunk in sieved if len(chunk.batch))
            return
        start = 0
        try:
            for batch in filter(len, self.read()):
                chunk = Chunk(batch, self, start)
                start += len(batch)
                if self.only is None or (kept := self.only[chunk.start : start]).sum() == len(batch):
                    yield chunk
                elif kept.any():
                    yield chunk.keeping(kept)
        except InputError as error:
            error.table = self.name
            raise
        self.account.rows = start


@dataclass(frozen=True)
class Chunk:
    batch: pa.RecordBatch
    table: Table
    start: int
    """The index in the table of the batch's first row."""
    places: Indices | None = None
    """If some of that batch's rows have been left out, where each of the others stood in it."""

    @property
    def rows(self) -> Indices:
        """Where each stands in the table."""
        return self.start + (np.arange(len(self.batch)) if self.places is None else self.places)

    def keeping(self, kept: Mask) -> "Chunk":
        places = np.flatnonzero(kept)
        within = places if self.places is None else self.places[places]
        return replace(self, batch=self.batch.take(places), places=within)

    def fault(self, row: int, column: str, problem: str, hint: str = "") -> "Fault":
        # A copy, because a slice would keep the whole batch alive.
        cell = pa.concat_arrays([self.batch.column(column).slice(row, 1)])
        place = row if self.places is None else int(self.places[row])
        return Fault(self.table, self.start + place, column, problem, cell, hint)


@dataclass(frozen=True)
class Fault:
    """A cell that may turn out to be an error, once its column's kind is known."""

    table: Table
    row: int
    column: str
    problem: str
    cell: pa.Array
    hint: str = ""
    """A remedy that quotes the cell."""

    @property
    def place(self) -> str:
        return f"{self.table.name}, {self.table.locate(self.row)}, column {self.column!r}"

    @property
    def value(self) -> str:
        return f"The cell holds {str(self.cell[0])[:80]!r}. {self.hint}".strip()

    def discreet_error(self, problem: str) -> InputError:
        """For a problem that hints at the cell's value, so that even its line stays in the detail."""
        if self.row < self.table.preamble.rows and self.table.preamble.sure:
            return self.error()
        detail = f"See {self.table.locate(self.row)}. {self.value}"
        return self.table.error(f"column {self.column!r}: {problem}", detail)

    def error(self) -> InputError:
        """The cell's value goes only into the detail."""
        preamble, problem = self.table.preamble, self.problem
        if self.row < preamble.rows:
            problem = preamble.advice if preamble.sure else f"{problem} Or {preamble.advice}"
        place = f"{self.table.locate(self.row)}, column {self.column!r}"
        return self.table.error(f"{place}: {problem}", self.value)
