"""Delimited text, through DuckDB's reader. Cells stay text, so that no guess at a type loses anything."""

import csv
import glob
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import chain, groupby, islice
from pathlib import Path

import duckdb
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import MAX_LINE_BYTES, batch_rows
from fedelm.tables.names import check_width
from fedelm.tables.options import DecimalMark, FileOptions
from fedelm.tables.readers.grid import HEAD, Layout, find_layout, without_blank_rows
from fedelm.tables.readers.text import checked_lines, is_gzipped, is_utf8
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
    strict_mode = false, parallel = false, hive_partitioning = false,
    max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES})"""
_SPARE = 2
"""Columns read beyond the table's, to catch a row that is too long."""
_SEPARATORS = "\t;|,"
"""In order of preference: a comma that fits as well as another mark is a decimal comma."""
_DECIMAL_MARKS: dict[Notation, DecimalMark] = {Notation.POINT: ".", Notation.COMMA: ","}


def read_delimited(
    path: Path, name: str, options: FileOptions, dialect: Dialect | None = None, lines_before: int = 0
) -> Table:
    """Given a dialect, the path holds only rows, which follow that many lines of the named file."""
    lines = partial(checked_lines, path, name, options.encoding, lines_before + 1)

    def grid() -> Generator[pa.RecordBatch, None, None]:
        direct = is_utf8(options.encoding) and separator != " "
        with _readable(path if direct else lines(), separator) as file:
            try:
                yield from _read(file, separator, width)
            except (duckdb.Error, OSError) as error:
                check_lines()
                raise OSError(str(error)) from None

    @cache
    def check_lines() -> None:
        if line := _unclosed_quote(lines(), separator):
            raise InputError(
                f"{name}, line {lines_before + line}: a quote opens a cell and is not closed properly. "
                "Close it; a quote inside a quoted cell is written twice."
            )

    def read() -> Iterator[pa.RecordBatch]:
        check_lines()
        yield from layout.data(grid())

    def place(index: int) -> str:
        starts = (line for line, _ in _records(lines(), separator))
        return f"line {lines_before + next(islice(starts, index, None), index + 1)}"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    head = list(islice(filter(str.strip, lines()), HEAD))
    separator = dialect.separator if dialect else _choose_separator(head)
    widths = [len(cells) for _, cells in _records(head, separator)]
    width = max([len(dialect.columns) if dialect else 1, *widths])
    check_width(width, name)
    with closing(grid()) as batches:
        top = next(filter(len, map(without_blank_rows, batches)), pa.record_batch({}))
    layout = (
        Layout(name, dialect.columns, 0, place) if dialect else find_layout(name, top, options.header, place)
    )
    decimal = options.decimal or (dialect.decimal if dialect else None)
    notation = Notation.declared(decimal)
    if decimal is None and len(top):
        columns = top[layout.skip :].columns
        notation = Notation.shown_by(columns, Notation.UNSETTLED if separator == ";" else notation)
    return Table(
        name=name,
        columns=layout.columns,
        read=read,
        notation=notation,
        locate=layout.locate,
        dialect=Dialect(separator, layout.columns, _DECIMAL_MARKS.get(notation)),
    )


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each filled row with the line on which it starts, which DuckDB does not tell."""
    lines = (line.strip(" \n") + "\n" for line in lines)
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if "".join(cells).strip():
            yield line, cells
        line = reader.line_num + 1


def _unclosed_quote(lines: Iterator[str], separator: str) -> int | None:
    """The line of a quote after which DuckDB would swallow the following rows without a word."""
    number = 0
    for line in lines:
        number += 1
        if '"' in line and line.count('"') % 2:
            reader = csv.reader(chain([line], lines), delimiter=separator, skipinitialspace=True, strict=True)
            try:
                next(reader)
            except csv.Error:
                return number
            number += reader.line_num - 1
    return None


def _choose_separator(head: list[str]) -> str:
    """The mark that splits the longest run of rows equally.

    DuckDB's sniffer is not asked: a title above quoted cells, or one short row, makes it see one column.
    """

    def run(separator: str) -> int:
        widths = groupby(len(cells) for _, cells in _records(head, separator))
        return max((len(list(rows)) for width, rows in widths if width > 1), default=0)

    best = max(_SEPARATORS, key=run)
    return " " if 2 * run(best) < len(head) == run(" ") else best if run(best) else ","


@contextmanager
def _readable(text: Path | Iterator[str], separator: str) -> Iterator[Path]:
    """DuckDB reads few encodings and no runs of spaces. For those it gets a private copy while it reads."""
    if isinstance(text, Path):
        yield text
        return
    with tempfile.TemporaryDirectory() as folder:
        with (copy := Path(folder, "table.csv")).open("w", encoding="utf-8", newline="") as file:
            if separator == " ":
                csv.writer(file, delimiter=" ").writerows(cells for _, cells in _records(text, " "))
            else:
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
