"""A run reads each file once. Whatever then happens to the files, it sees the same rows to its end."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from fedelm.errors import require
from fedelm.federation.site.spool import Replay, Shelf
from fedelm.tables.following.marks import digest_of
from fedelm.tables.locations import is_database
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import Source, listed, name_in, open_source
from fedelm.tables.table import Table

_PACKING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


def open_snapshot(data: object, options: FileOptions) -> Source:
    source = open_source(data, options)
    if is_database(data):
        return snapshot_of(source, {})
    if not isinstance(data, Path):
        return source
    return snapshot_of(source, {name_in(data, file): file for file in listed(data).tables})


def snapshot_of(source: Source, files: dict[str, Path]) -> Source:
    """`files` are those that may change before they are read, by their tables' names."""
    shelf = Shelf[bytes]()
    tables = (_kept(table, shelf, _watch(files.get(table.name))) for table in source.tables)
    return replace(source, tables=tuple(tables))


def _kept(table: Table, shelf: Shelf[bytes], unchanged: Callable[[], bool]) -> Table:
    def packed() -> Iterator[bytes]:
        for batch in table.read():
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, batch.schema, options=_PACKING) as writer:
                writer.write_batch(batch)
            yield sink.getvalue().to_pybytes()
        require(unchanged(), f"{table.name} was replaced while it was read: run again once it is complete.")

    def read() -> Iterator[pa.RecordBatch]:
        for data in batches:
            yield from pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False))

    batches = Replay(packed(), shelf)
    return replace(
        table, read=read, cells={}, locate=lambda at: table.locate(at) if unchanged() else f"row {at + 1}"
    )


def _watch(path: Path | None) -> Callable[[], bool]:
    """Tells whether the file still begins as it does now. It may grow."""
    if path is None:
        return lambda: True

    def digest() -> bytes | None:
        with suppress(OSError), path.open("rb") as file:
            return digest_of(file, size)
        return None

    size = path.stat().st_size
    first = digest()
    return lambda: digest() == first
