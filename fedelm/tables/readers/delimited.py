"""Delimited text, through DuckDB's reader. Cells stay text, so that no guess at a type loses anything."""

import csv
import glob
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path

import duckdb
import pyarrow as pa

from fedelm.tables.account import Account
from fedelm.tables.cells.numerals import Notation, notations_shown
from fedelm.tables.limits import MAX_LINE_BYTES, batch_rows
from fedelm.tables.names import check_width
from fedelm.tables.options import DecimalMark, FileOptions
from fedelm.tables.readers.copies import private_copy
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.formats import is_gzipped
from fedelm.tables.readers.grid import Layout, Places, without_blank_rows, without_first
from fedelm.tables.readers.header import HEAD, find_layout
from fedelm.tables.readers.quoting import is_regular, regular_lines
from fedelm.tables.readers.text import checked_lines, is_utf8
from fedelm.tables.table import Dialect, Table

_SETTINGS: dict[str, str | bool | int] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "enable_external_file_cache": False,
    "temp_directory": "",
    "preserve_insertion_order": True,
}
# With a null string that no cell equals, a null marks a cell that its row lacks, and an empty cell is "".
_READ = f"""FROM read_csv($path, compression = $compression, delim = $separator, columns = $columns,
    auto_detect = false, header = false, quote = '"', escape = '"', nullstr = chr(1), null_padding = true,
    strict_mode = true, parallel = false, hive_partitioning = false,
    max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES})"""
_SPARE = 2
"""Columns read beyond the table's, to catch a row that is too long."""
_SMALL_BYTES = 2**17
_SEPARATORS = "\t;|,"
"""In order of preference: a comma that fits as well as another mark is a decimal comma."""
_DECIMAL_MARKS: dict[Notation, DecimalMark] = {Notation.POINT: ".", Notation.COMMA: ","}


def read_delimited(
    path: Path, name: str, options: FileOptions, dialect: Dialect | None = None, lines_before: int = 0
) -> Table:
    """Given a dialect, the path holds only rows, which follow that many lines of the named file."""
    account, first = Account(), lines_before + 1
    skipped = [span for span in skipped_lines(options) if span.stop > first]

    def skip(number: int) -> bool:
        if found := any(number in span for span in skipped):
            account.skipped.add(number)
        return found

    written = partial(checked_lines, path, name, options.encoding, first, skip if skipped else None)

    def lines() -> Iterator[str]:
        return regular_lines(written(), separator, name, first)

    @cache
    def direct() -> bool:
        plain = is_utf8(options.encoding) and separator != " " and not skipped
        return plain and not _has_gzip_extras(path) and is_regular(path, separator)

    remembered: dict[bytes, list[pa.RecordBatch]] = {}

    def batches_of(file: Path) -> Iterable[pa.RecordBatch]:
        """A small file's cells are kept while it stays the same: starting DuckDB is most of the work."""
        if file.stat().st_size <= _SMALL_BYTES and not is_gzipped(file):
            # A fault is left to the reading below, which meets it only after the rows before it.
            with suppress(duckdb.Error, OSError):
                if (content := file.read_bytes()) not in remembered:
                    remembered.clear()
                    remembered[content] = list(_read(file, separator, width))
                if file.read_bytes() == content:
                    return remembered[content]
                remembered.clear()
        return _read(file, separator, width)

    def grid() -> Generator[pa.RecordBatch, None, None]:
        with _readable(path if direct() else lines()) as file:
            done = 0
            try:
                for batch in batches_of(file):
                    done += len(batch)
                    yield batch
            except (duckdb.Error, OSError) as error:
                # DuckDB stops at a row that outruns the spare columns, even with empty cells.
                widest = max((len(cells) for _, cells in _records(lines(), separator, blank=True)), default=0)
                if widest <= width + _SPARE:
                    raise OSError(str(error)) from None
                check_width(widest, name)
                yield from without_first(done, _read(file, separator, widest))

    def line_of(index: int) -> int:
        starts = (line for line, _ in _records(lines(), separator))
        return lines_before + next(islice(starts, index, None), index + 1)

    head = list(islice(filter(str.strip, written()), HEAD))
    separator = dialect.separator if dialect else _choose_separator(head)
    widths = [len(cells) for _, cells in islice(_records(lines(), separator, blank=True), HEAD)]
    width = max([len(dialect.columns) if dialect else 1, *widths])
    check_width(width, name)
    with closing(grid()) as batches:
        top = next(filter(len, map(without_blank_rows, batches)), pa.record_batch({}))
    places = Places(name, "line", line_of, account)
    if dialect:
        layout = Layout(places, dialect.columns, 0)
    else:
        layout = find_layout(places, top, options.header, all(line.startswith('"') for line in head[-2:]))
    decimal = options.decimal or (dialect.decimal if dialect else None)
    shown = notations_shown(dict(zip(layout.columns, top[layout.skip :].columns, strict=False)))
    notation = Notation.declared(decimal)
    if decimal is None:
        notation = Notation.of_all(shown.values(), Notation.UNSETTLED if separator == ";" else notation)
    shown = {column: own for column, own in shown.items() if own is not Notation.UNSETTLED}
    if options.decimal:
        shown = {column: own if own is notation else Notation.UNSETTLED for column, own in shown.items()}
    return Table(
        name=name,
        columns=layout.columns,
        read=lambda: layout.data(grid()),
        notation=notation,
        notations=shown,
        locate=layout.locate,
        dialect=Dialect(separator, layout.columns, _DECIMAL_MARKS.get(notation)),
        preamble=layout.preamble,
        account=account,
    )


def _records(lines: Iterable[str], separator: str, blank: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each filled row, or each at all, with the line on which it starts, which DuckDB does not tell."""
    line = 1
    pieces = (piece.strip(" ") + "\n" for text in lines for piece in text.removesuffix("\n").split("\n"))
    reader = csv.reader(pieces, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if blank or "".join(cells).strip():
            yield line, cells
        line = reader.line_num + 1


def _choose_separator(head: list[str]) -> str:
    """The mark that splits the longest run of rows equally.

    DuckDB's sniffer is not asked: a title above quoted cells, or one short row, makes it see one column.
    """

    # A line whose quotes do not pair would hide those below it, unless it is part of a longer cell.
    paired = [line for line in head if line.count('"') % 2 == 0]

    def run(separator: str, lines: list[str]) -> int:
        widths = groupby(len(cells) for _, cells in _records(lines, separator))
        return max((len(list(rows)) for width, rows in widths if width > 1), default=0)

    views, text = [head] if paired == head else [head, paired], "".join(head)
    runs = {mark: max(run(mark, lines) for lines in views) if mark in text else 0 for mark in _SEPARATORS}
    best = max(runs, key=runs.__getitem__)
    # The header may differ from the rows: R's lacks a name.
    if 2 * runs[best] < len(paired) and run(" ", paired) >= max(len(paired) - 1, min(len(paired), 2)):
        return " "
    return best if runs[best] else ","


def _has_gzip_extras(path: Path) -> bool:
    """DuckDB refuses a header that holds more than a name, such as a comment (RFC 1952, the byte FLG)."""
    with path.open("rb") as file:
        return is_gzipped(path) and file.read(4)[3:] not in (b"\x00", b"\x08")


@contextmanager
def _readable(text: Path | Iterator[str]) -> Iterator[Path]:
    """Text that DuckDB cannot take as it lies becomes a private copy while it is read."""
    if isinstance(text, Path):
        yield text
        return
    with private_copy("table.csv") as copy:
        with copy.open("w", encoding="utf-8", newline="") as file:
            file.writelines(text)
        yield copy


def _read(file: Path, separator: str, width: int) -> Iterator[pa.RecordBatch]:
    parameters = {
        "path": glob.escape(str(file.absolute())),
        "compression": "gzip" if is_gzipped(file) else "none",
        "separator": separator,
        "columns": {f"c{index}": "VARCHAR" for index in range(width + _SPARE)},
    }
    # DuckDB keeps the blocks that it has read until it meets this limit, and needs vectors for each column.
    memory = f"{96 + width // 6}MB"
    with duckdb.connect(config={**_SETTINGS, "memory_limit": memory}) as connection:
        connection.execute("SET enable_progress_bar = false")  # It would write to standard output.
        yield from connection.sql(_READ, params=parameters).to_arrow_reader(batch_rows(width))
