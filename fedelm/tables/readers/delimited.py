"""Delimited text. Cells stay text, so that no guess at a type loses anything."""

import csv
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from pathlib import Path

import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.account import Account
from fedelm.tables.cells.numerals import Notation, notations_shown
from fedelm.tables.limits import BATCH_LETTERS, batch_rows
from fedelm.tables.options import DecimalMark, FileOptions
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.grid import data_rows, filled, not_a_row, wrong_width
from fedelm.tables.readers.header import HEAD, Header, Row, find_header
from fedelm.tables.readers.libsvm import looks_like_libsvm, read_libsvm
from fedelm.tables.readers.splitting import BadRow, Lines, split_block, split_row
from fedelm.tables.readers.text import fault_of, raw_lines
from fedelm.tables.table import Dialect, Table

_SEPARATORS = "\t;|,"
"""In order of preference: a comma that fits as well as another mark is a decimal comma."""
_DECIMAL_MARKS: dict[Notation, DecimalMark] = {Notation.POINT: ".", Notation.COMMA: ","}

Reject = Callable[[Lines, BadRow], list[str]]
"""Deals with a bad line, and returns any cells that it can save."""


def read_delimited(path: Path, name: str, options: FileOptions) -> Table:
    return DelimitedText(path, name, options).table()


class DelimitedText:
    """Given a dialect, the path holds only rows, which follow that many lines of the named file."""

    def __init__(
        self, path: Path, name: str, options: FileOptions, dialect: Dialect | None = None, before: int = 0
    ) -> None:
        self.path, self.name, self.options, self.dialect, self.before = path, name, options, dialect, before
        self.account, self.columns = Account(), dialect.columns if dialect else ()
        self.separator, self._quoted = dialect.separator if dialect else ",", False
        self._header = Header(self.columns)

    def table(self) -> Table:
        if not self.dialect:
            if not self.options.skip_rows and looks_like_libsvm(self.path, self.options.encoding):
                return read_libsvm(self.path, self.name, self.options)
            head = list(islice(filter(str.strip, (lines := self.lines()).ahead()), HEAD))
            self.separator = _choose_separator([line for line in head if not fault_of(line, "")])
            self._quoted = all(line.startswith('"') for line in head[-2:])
            first = list(islice(self._filled(lines, self._refuse), 1))  # It may be the header.
            self._header = self.header([*first, *islice(self._filled(lines, self.reject), HEAD - 1)])
            self.columns = self._header.columns
        declared = self.options.decimal
        decimal = declared or (self.dialect.decimal if self.dialect else None)
        shown = notations_shown(next(self._batches(), pa.record_batch({})))
        notation = Notation.declared(decimal)
        if decimal is None:
            marks = set(shown.values()) or {Notation.UNSETTLED if self.separator == ";" else notation}
            notation = marks.pop() if len(marks) == 1 else Notation.UNSETTLED
        shown = {column: own for column, own in shown.items() if own is not Notation.UNSETTLED}
        if declared:
            shown = {column: own if own is notation else Notation.UNSETTLED for column, own in shown.items()}
        table = Table(
            name=self.name,
            columns=self.columns,
            read=self._batches,
            notation=notation,
            notations=shown,
            locate=self._locate,
            dialect=Dialect(self.separator, self.columns, _DECIMAL_MARKS.get(notation)),
            preamble=self._header.preamble,
            account=self.account,
        )
        return data_rows(table)

    def header(self, rows: list[Row]) -> Header:
        return find_header(self.name, "line", rows, self.options.header, self.account, self._quoted)

    def text(self) -> Iterator[str]:
        return raw_lines(self.path, self.options.encoding)

    def lines(self) -> Lines:
        """Those that `--skip-rows` names come empty, so that the others keep their numbers."""
        first, text = self.before + 1, self.text()
        spans = [span for span in skipped_lines(self.options) if span.stop > first]

        def unless_skipped(numbered: tuple[int, str]) -> str:
            if any(numbered[0] in span for span in spans):
                self.account.skipped.add(numbered[0])
                return "\n"
            return numbered[1]

        return Lines(map(unless_skipped, enumerate(text, first)) if spans else text, first)

    def split(self, lines: Lines, width: int) -> tuple[list[str], int]:
        """As `split_row`, of lines that are text, and with so many cells unless the width is 0."""
        if fault := fault_of(next(lines.ahead()), self.options.encoding):
            raise BadRow(fault)
        cells, size = split_row(lines, self.separator)
        if size > 1 and (fault := fault_of("".join(cells), self.options.encoding)):
            raise BadRow(fault)
        if not width or len(cells) in (0, width):
            return cells, size
        if "".join(cells[width:] or cells).strip():
            remedy = "Correct it, with double quotes around a cell that holds the separator"
            raise BadRow(f"{wrong_width(len(cells) > width, width)} {remedy}", lines.number)
        return (cells + [""] * width)[:width], size

    def fitted(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        """The rows that Arrow has split, under the table's names, if they need no closer look."""
        width = len(self.columns)
        if batch.num_columns < width or any(filled(cells).any() for cells in batch.columns[width:]):
            return None
        return pa.record_batch(batch.columns[:width], names=self.columns)

    def _refuse(self, lines: Lines, bad: BadRow) -> list[str]:
        if bad.lines:
            raise not_a_row(self.name, f"line {lines.number}", bad.problem, *bad.lines[1:])
        raise InputError(f"{self.name}, line {lines.number}: {bad.problem}")

    reject = _refuse

    def _rows(self, lines: Lines, reject: Reject, width: int) -> Iterator[Row]:
        while next(lines.ahead(), ""):
            try:
                cells, size = self.split(lines, width)
            except BadRow as bad:
                cells, size = reject(lines, bad), 1
            lines.drop(size)
            if cells:
                yield Row(lines.number - size, cells)

    def _filled(self, lines: Lines, reject: Reject, width: int = 0) -> Iterator[Row]:
        return (row for row in self._rows(lines, reject, width) if "".join(row.cells).strip())

    def _data(self) -> Lines:
        """The lines below the header."""
        list(islice(self._filled(lines := self.lines(), self._refuse), self._header.skip))
        return lines

    def _batches(self) -> Iterator[pa.RecordBatch]:
        lines, width = self._data(), len(self.columns)
        while next(lines.ahead(), ""):
            count = lines.within(batch_rows(width), BATCH_LETTERS)
            batch, size = split_block(lines.ahead(), count, self.separator)
            if batch := batch and self.fitted(batch):
                lines.drop(size)
                yield batch
            else:
                rows = islice(self._rows(lines, self.reject, width), count)
                cells = [cell for row in rows for cell in row.cells]
                columns = [pa.array(cells[at::width], pa.string()) for at in range(width)]
                yield pa.record_batch(columns, names=self.columns)

    def _locate(self, index: int) -> str:
        numbers = (row.number for row in self._filled(self._data(), self.reject, len(self.columns)))
        return f"line {next(islice(numbers, index, None), self.before + index + 1)}"


def _choose_separator(head: list[str]) -> str:
    """The mark that splits the longest run of rows equally.

    The libraries' sniffers are not asked: a title above quoted cells, or one short row, misleads them.
    """
    # A line whose quotes do not pair would hide those below it, unless it is part of a longer cell.
    paired = [line for line in head if line.count('"') % 2 == 0]

    def run(separator: str, lines: list[str]) -> int:
        trimmed = (line.strip(" \r\n") + "\n" for line in lines)
        rows = csv.reader(trimmed, delimiter=separator, skipinitialspace=True)
        widths = groupby(len(cells) for cells in rows if "".join(cells).strip())
        return max((len(list(rows)) for width, rows in widths if width > 1), default=0)

    views, text = [head] if paired == head else [head, paired], "".join(head)
    runs = {mark: max(run(mark, lines) for lines in views) if mark in text else 0 for mark in _SEPARATORS}
    best = max(runs, key=runs.__getitem__)
    # The header may differ from the rows: R's lacks a name.
    if 2 * runs[best] < len(paired) and run(" ", paired) >= max(len(paired) - 1, min(len(paired), 2)):
        return " "
    return best if runs[best] else ","
