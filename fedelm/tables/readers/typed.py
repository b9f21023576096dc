"""Tables that carry their own types: frames in memory, Parquet files and Arrow files."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.records import column_of, from_records
from fedelm.tables.table import Table


def arrow_table(frame: Any) -> pa.Table:
    if isinstance(frame, list | tuple) and frame and all(isinstance(row, Mapping) for row in frame):
        return from_records(frame)
    require(
        hasattr(frame, "__arrow_c_stream__") or hasattr(frame, "iloc") or isinstance(frame, dict),
        f"A {type(frame).__name__} is not a table with named columns. "
        "Pass a path, a list of records, an Arrow table, or a pandas or Polars data frame.",
    )
    require(getattr(frame, "ndim", 2) == 2, "A series is not a table. Pass a data frame.")
    if isinstance(frame, dict):
        return _from_dict(frame)
    if isinstance(frame, pa.Table):
        return frame
    if hasattr(frame, "iloc"):
        return pa.table([column_of(series) for _, series in frame.items()], list(map(str, frame.columns)))
    return pa.table(frame)


def read_frame(frame: Any, options: FileOptions, name: str = "The table") -> Table:
    frame = arrow_table(frame)
    size = batch_rows(frame.num_columns)

    def batches() -> Iterator[pa.RecordBatch]:
        # Combined, because a table made of many small pieces would pay the cost of a batch for each.
        for start in range(0, len(frame), size):
            yield from (frame.slice(start, size).combine_chunks() if len(frame) > 1 else frame).to_batches()

    return _typed(name, frame.schema, batches, options, declares_categories=True)


def _from_dict(columns: dict[Any, Any]) -> pa.Table:
    """A dictionary with a single value is one row, though a key that no model reads may hold a list."""
    if any(isinstance(value, str) or not hasattr(value, "__len__") for value in columns.values()):
        return from_records([columns])
    try:
        return pa.table(columns)
    except (TypeError, pa.ArrowException) as error:
        problem = "A dictionary is a table only if it maps each name to one value, or to equally long lists"
        raise InputError(f"{problem} of one type.", detail=str(error)) from None


def read_parquet(path: Path, name: str, options: FileOptions) -> Table:
    import pyarrow.parquet as pq

    # In nanoseconds, Arrow's default, Spark's times wrap around outside the years 1677 to 2262.
    opened = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us", page_checksum_verification=True)

    def batches() -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(path)) as file:
            reader = opened(file, pre_buffer=False, buffer_size=1 << 16)
            yield from map(_validated, reader.iter_batches(batch_rows(len(schema)), use_threads=False))

    with pa.OSFile(str(path)) as file:
        schema = opened(file).schema_arrow
    return _typed(name, schema, batches, options)


def read_arrow(path: Path, name: str, options: FileOptions) -> Table:
    def batches() -> Iterator[pa.RecordBatch]:
        size = batch_rows(len(schema))
        with pa.OSFile(str(path)) as file:
            reader = open_ipc(file)
            for batch in reader if streamed else map(reader.get_batch, range(reader.num_record_batches)):
                _validated(batch)
                yield from (batch[start : start + size] for start in range(0, len(batch), size))

    with pa.OSFile(str(path)) as file:
        streamed = file.read_at(6, 0) != b"ARROW1"
        file.seek(0)
        open_ipc = pa.ipc.open_stream if streamed else pa.ipc.open_file
        schema = open_ipc(file).schema
    return _typed(name, schema, batches, options)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow trusts a file's offsets and text, and its kernels crash on damaged ones."""
    batch.validate(full=True)
    return batch


def _typed(
    name: str,
    schema: pa.Schema,
    batches: Callable[[], Iterable[pa.RecordBatch]],
    options: FileOptions,
    **more: Any,
) -> Table:
    names = schema.names
    kept = [position for position, column in enumerate(names) if not column.startswith("__index_level_")]
    columns = tidy([names[position] for position in kept], name)
    unchanged = list(columns) == names

    def read() -> Iterator[pa.RecordBatch]:
        """A table without rows still gives a batch, which shows its types."""
        batch = None
        for batch in batches():
            yield batch if unchanged else batch.select(kept).rename_columns(columns)
        if batch is None:
            yield pa.record_batch([pa.nulls(0, schema.types[position]) for position in kept], names=columns)

    notation = Notation.declared(options.decimal)
    return Table(name=name, columns=columns, read=read, notation=notation, options=options, **more)
