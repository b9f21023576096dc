"""Readers for the formats that carry their own types."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.tables.limits import batch_rows
from fedelm.tables.names import tidy
from fedelm.tables.numerals import Notation
from fedelm.tables.options import FileOptions
from fedelm.tables.table import Table


def from_arrow(table: pa.Table, name: str, options: FileOptions) -> Table:
    columns = tidy(table.column_names, name)
    table = table.rename_columns(columns)
    return Table(
        name=name,
        columns=columns,
        read=lambda: iter(table.to_batches(batch_rows(len(columns)))),
        notation=Notation.declared(options.decimal),
    )


def frame_to_arrow(frame: Any) -> pa.Table:
    if not hasattr(frame, "iloc"):
        return pa.table(frame)
    columns = []
    for _, series in frame.items():
        try:
            columns.append(pa.array(series, from_pandas=True))
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
            # A pandas column may mix numbers with words, as a column of a text file does.
            columns.append(pa.array(series.astype(str), mask=series.isna().to_numpy()))
    return pa.table(columns, names=[str(name) for name in frame.columns])


def read_parquet(path: Path, name: str, options: FileOptions) -> Table:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        stored = [column for column in file.schema_arrow.names if not column.startswith("__index_level_")]
    columns = tidy(stored, name)

    def read() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            for batch in file.iter_batches(batch_rows(len(columns)), use_threads=False):
                yield batch.select(stored).rename_columns(columns)

    return Table(name=name, columns=columns, read=read, notation=Notation.declared(options.decimal))
