"""Delimited text, through DuckDB's reader. Every cell stays text, so that no guess at a type loses anything."""

import csv
import glob
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import duckdb
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.grid import find_layout, without_blank_rows
from fedelm.tables.limits import MAX_LINE_BYTES, batch_rows
from fedelm.tables.names import check_width
from fedelm.tables.numerals import Notation
from fedelm.tables.options import FileOptions
from fedelm.tables.table import Table
from fedelm.tables.text import WRONG_ENCODING, is_gzipped, is_utf8, open_text

_SETTINGS: dict[str, str | bool | int] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
    "memory_limit": "2GB",
    "temp_directory": "",
    "preserve_insertion_order": True,
}
# With a null string that no cell equals, a null marks a cell that its row lacks, and an empty cell is "".
_DIALECT = f"""header = false, quote = '"', escape = '"', comment = '', skip = 0, nullstr = chr(1),
    null_padding = true, strict_mode = false, parallel = false, compression = $compression, hive_partitioning = false,
    max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}"""
_SNIFF = f"SELECT Delimiter, len(Columns) FROM sniff_csv($path, all_varchar = true, sample_size = 2048, {_DIALECT})"
_READ = f"FROM read_csv($path, auto_detect = false, delim = $separator, columns = $columns, {_DIALECT})"
_SPARE = 2
"""Columns read beyond the table's, to catch a row that is too long."""


def read_delimited(path: Path, name: str, options: FileOptions) -> Table:
    @contextmanager
    def connected() -> Iterator[tuple[duckdb.DuckDBPyConnection, dict[str, str]]]:
        with _as_utf8(path, options.encoding) as file, duckdb.connect(config={**_SETTINGS}) as connection:
            try:
                compression = "gzip" if is_gzipped(file) else "none"
                yield connection, {"path": glob.escape(str(file.absolute())), "compression": compression}
            except (duckdb.Error, OSError) as error:
                raise _explain(name, str(error)) from None

    def grid(width: int) -> Iterator[pa.RecordBatch]:
        columns = {f"c{index}": "VARCHAR" for index in range(width + _SPARE)}
        with connected() as (connection, file):
            parameters = {**file, "separator": separator, "columns": columns}
            yield from connection.sql(_READ, params=parameters).to_arrow_reader(batch_rows(width))

    def place(index: int) -> str:
        with open_text(path, options.encoding) as file:
            return f"line {next(islice(_filled_lines(file, separator), index, None), index + 1)}"

    with connected() as (connection, file):
        ((separator, width),) = connection.execute(_SNIFF, file).fetchall()
    check_width(width, name)
    with closing(grid(width)) as batches:
        top = next(filter(len, map(without_blank_rows, batches)), pa.record_batch({}))
    layout = find_layout(name, top, options.header, place)
    notation = Notation.declared(options.decimal)
    if options.decimal is None:
        notation = Notation.shown_by(top.columns, Notation.UNSETTLED if separator == ";" else notation)
    return Table(
        name=name,
        columns=layout.columns,
        read=lambda: layout.data(grid(width)),
        notation=notation,
        locate=layout.locate,
    )


@contextmanager
def _as_utf8(path: Path, encoding: str) -> Iterator[Path]:
    """DuckDB needs an extension for most encodings, so it gets a private copy for as long as it reads."""
    if is_utf8(encoding):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder, open_text(path, encoding) as original:
        with (copy := Path(folder, "table.csv")).open("w", encoding="utf-8") as file:
            shutil.copyfileobj(original, file)
        yield copy


def _filled_lines(file: TextIO, separator: str) -> Iterator[int]:
    """The line on which each filled row starts. DuckDB does not tell, and blank lines shift the count."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if "".join(cells).strip():
            yield line
        line = reader.line_num + 1


def _explain(name: str, message: str) -> InputError:
    """DuckDB's own message quotes the line, so it may go only into the detail."""
    line = re.search(r"CSV Error on Line: (\d+)", message)
    if "Invalid unicode" in message:
        problem = WRONG_ENCODING.format("utf-8")
    elif "Maximum line size" in message:
        problem = f"a line is longer than {MAX_LINE_BYTES:,} bytes, which is the limit. Check its quotes."
    else:
        problem = "it cannot be read as delimited text. Check its quotes and --encoding, or export it again."
    return InputError(f"{name}{f', line {line[1]}' if line else ''}: {problem}", detail=message[:400])
