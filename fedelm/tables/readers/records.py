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


def column_of(cells: Any) -> pa.Array:
    """What has no one plain type becomes text, as in a CSV file: numbers among words, periods, or bins."""
    with suppress(pa.ArrowException, TypeError, OverflowError, ValueError):
        values = pa.array(cells, from_pandas=True)
        kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
        timed = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
        if not (isinstance(kind, pa.BaseExtensionType) or (timed and _mixes_clocks(cells))):
            return values
    if hasattr(cells, "iloc"):  # Bins would be spelled otherwise one by one, if some are missing.
        cells = cells.astype(str).mask(cells.isna())
    texts = [None if _is_gap(cell) else str(cell).encode(errors="replace") for cell in cells]
    return pa.array(texts, pa.string())


def _mixes_clocks(cells: Iterable[object]) -> bool:
    """Arrow would give all the cells the first one's type and zone."""
    kinds = ((type(cell), str(getattr(cell, "tzinfo", ""))) for cell in cells if not _is_gap(cell))
    return getattr(cells, "dtype", "O") == "O" and len(set(kinds)) > 1


def _is_gap(cell: object) -> bool:
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "NaN", "NaT", "<NA>")


def batches_of(rows: Iterable[Sequence[object]], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    remaining = iter(rows)
    while batch := list(islice(remaining, batch_rows(len(columns)))):
        yield pa.record_batch(list(map(column_of, zip(*batch, strict=True))), names=columns)


def from_records(records: Sequence[Record]) -> pa.Table:
    """A key that a record lacks is a missing cell."""
    records = list(map(_flat, records))
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({str(key): column_of([record.get(key) for record in records]) for key in keys})


def read_json_lines(path: Path, name: str, options: FileOptions) -> Table:
    def numbered() -> Iterator[tuple[int, Record]]:
        for number, line in enumerate(checked_lines(path, name, options.encoding), 1):
            try:
                if line.strip():
                    record = json.loads(line)  # It takes NaN, which Python writes for a missing number.
                    yield number, _flat(record)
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


def _flat(record: Record) -> Record:
    """A nested object gives the columns `outer.inner`."""
    if dict not in map(type, record.values()):
        return record
    flat: dict[str, object] = {}
    for key, cell in record.items():
        flat |= {f"{key}.{at}": x for at, x in _flat(cell).items()} if type(cell) is dict else {key: cell}
    return flat
