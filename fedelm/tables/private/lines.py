"""The files of a site under a budget, opened so that no row can stop the reading or change another row.

The ordinary reader of delimited text finds the header and the separator from the first rows, and refuses a
file for one bad line. Here the first line decides both, each later line is one row, and a bad one stays out.
"""

import csv
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath

from fedelm.errors import InputError, require
from fedelm.tables.account import Account, counted
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.locations import is_database
from fedelm.tables.names import tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.formats import format_of
from fedelm.tables.readers.records import batches_of
from fedelm.tables.readers.sources import Source, joined, listed, name_in, name_of, open_file
from fedelm.tables.readers.text import open_text
from fedelm.tables.table import Table


def check_format(name: str, sparse: bool = False) -> None:
    """The readers of other formats choose a column's type or place by its cells."""
    require(
        not sparse and format_of(PurePath(name)) in (None, "delimited text", "Parquet", "Arrow"),
        "A private run reads only delimited text, Parquet and Arrow: save the table as one of them.",
    )


def open_by_lines(path: object, options: FileOptions) -> Source:
    if is_database(path) or not isinstance(path, Path):
        raise InputError(
            "Under a budget a site reads files, since one row can stop a query: export the rows."
        )
    tables = []
    for file in listed(path).tables:
        check_format(name := name_in(path, file))
        tables.append(open_file(file, name, options, _read_lines))
    require(tables, f"The folder {name_of(path)} holds no table.")
    return joined(name_of(path), tables)


def _read_lines(path: Path, name: str, options: FileOptions) -> Table:
    require(options.header, f"Under a budget, {name} needs a header: add one, and leave out --no-header.")
    skipped, account = skipped_lines(options), Account()

    def lines() -> Iterator[str]:
        with open_text(path, options.encoding, "replace") as file:
            for number, line in enumerate(file, 1):
                if line.strip() and not any(number in span for span in skipped):
                    yield line.rstrip("\n")

    header = next(lines(), "")
    separator = max("\t;|,", key=lambda mark: len(_cells(header, mark)))
    columns = tidy(_cells(header.rstrip(separator), separator), name)

    def rows() -> Iterator[list[str]]:
        bad = 0
        for line in islice(lines(), 1, None):
            cells = _cells(line, separator)
            if len(cells) < len(columns) or "".join(cells[len(columns) :]).strip():
                bad += 1
                note = f"{name}: left out {counted(bad, 'line')} that held no whole row."
                account.notes["bad lines"] = note
            elif "".join(cells).strip():
                yield cells[: len(columns)]

    return Table(name=name, columns=columns, read=lambda: batches_of(rows(), columns), account=account)


def _cells(line: str, separator: str) -> list[str]:
    """None if the line is too long, or its quotes are broken."""
    try:
        reader = csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True)
        return next(reader) if len(line) <= MAX_LINE_BYTES else []
    except csv.Error:
        return []
