"""Tables that come row by row, each cell with a type of its own: JSON Lines, and lists of records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import check_width, tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.text import checked_lines
from fedelm.tables.table import Table

Record = Mapping[str, Any]

_TYPES = {float: pa.float64(), int: pa.int64(), str: pa.string(), bool: pa.bool_(), NoneType: pa.null()}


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
    if len(records) == 1:
        return one_row(tuple(map(str, records[0])), list(records[0].values()))
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({str(key): column_of([record.get(key) for record in records]) for key in keys})


def one_row(names: tuple[str, ...], cells: list[object]) -> pa.Table:
    """Arrow takes far longer to infer a cell's type than to convert it."""
    with suppress(KeyError, OverflowError):
        row = pa.array([tuple(cells)], _struct(names, tuple(map(type, cells))), from_pandas=True)
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(row)])
    return pa.table([column_of([cell]) for cell in cells], names)


@lru_cache(maxsize=256)
def _struct(names: tuple[str, ...], kinds: tuple[type, ...]) -> pa.DataType:
    return pa.struct([(name, _TYPES[kind]) for name, kind in zip(names, kinds, strict=True)])


def read_json_lines(path: Path, name: str, options: FileOptions) -> Table:
    """A nested object gives the columns `outer.inner`."""

    def numbered() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(checked_lines(path, name, options.encoding), 1):
            try:
                if line.strip():
                    yield number, dict(_flat(msgspec.json.decode(line, type=dict)))
            except (msgspec.DecodeError, RecursionError) as error:
                problem = "it is not one JSON object. JSON Lines has one whole record on each line"
                raise InputError(f"{name}, line {number}: {problem}.", str(error)) from None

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
