"""Tables that come row by row, each cell with a type of its own: JSON Lines, and lists of records."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import check_width, tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.text import checked_lines
from fedelm.tables.table import Table

Record = Mapping[str, Any]


def column_of(cells: Sequence[object]) -> pa.Array:
    """Cells of several types become text, as they would in a CSV file."""
    with suppress(pa.ArrowException, TypeError, OverflowError):
        return pa.array(cells, from_pandas=True)
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def batches_of(rows: Iterable[Sequence[object]], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    remaining = iter(rows)
    while batch := list(islice(remaining, batch_rows(len(columns)))):
        yield pa.record_batch(list(map(column_of, zip(*batch, strict=True))), names=columns)


def from_records(records: Sequence[Record]) -> pa.Table:
    """A key that a record lacks is a missing cell."""
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({str(key): column_of([record.get(key) for record in records]) for key in keys})


def read_json_lines(path: Path, name: str, options: FileOptions) -> Table:
    """A nested object gives the columns `outer.inner`."""

    def numbered() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(checked_lines(path, name, options.encoding), 1):
            try:
                if line.strip():
                    record = json.loads(line)  # It takes NaN, which Python writes for a missing number.
                    yield number, dict(_flat(record)) if dict in map(type, record.values()) else record
            except (ValueError, AttributeError, RecursionError) as error:
                problem = "it is not one JSON object. JSON Lines has one whole record on each line"
                raise InputError(f"{name}, line {number}: {problem}.", getattr(error, "msg", "")) from None

    keys: dict[str, object] = {}
    for _, record in numbered():
        keys |= record
        check_width(len(keys), name)
    require(keys, f"{name} holds no record. Export it again.")
    columns = tidy(list(keys), name)
    return Table(
        name=name,
        columns=columns,
        read=lambda: batches_of(([*map(record.get, keys)] for _, record in numbered()), columns),
        locate=lambda row: f"line {next(islice(numbered(), row, None))[0]}",
        notation=Notation.declared(options.decimal),
    )


def _flat(record: Record, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
