"""A site's table, whether it is a file, a folder of files or a frame, as a stream of Arrow batches."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fedelm.errors import require
from fedelm.tables import formats
from fedelm.tables.options import FileOptions
from fedelm.tables.table import Chunk, Table

DEFAULTS = FileOptions()


@dataclass(frozen=True)
class Source:
    name: str
    columns: tuple[str, ...]
    tables: tuple[Table, ...]
    in_memory: bool = False

    @property
    def sparse(self) -> bool:
        return all(table.sparse for table in self.tables)

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (chunk.batch for chunk in self.chunks())

    def chunks(self, on_rows: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        rows = 0
        for table in self.tables:
            start = 0
            for batch in filter(len, table.read()):
                yield Chunk(batch, table, start)
                start += len(batch)
                rows += len(batch)
                if on_rows:
                    on_rows(rows)


def open_source(data: object, options: FileOptions = DEFAULTS) -> Source:
    if not isinstance(data, str | os.PathLike):
        table = formats.from_arrow(formats.frame_to_arrow(data), "The table", options)
        return Source(table.name, table.columns, (table,), in_memory=True)
    path = Path(data)
    require(path.exists(), f"There is no file or folder {str(path)!r}. Check the path.")
    if path.suffix == ".parquet":
        table = formats.read_parquet(path, path.name, options)
    else:
        from fedelm.tables.delimited import read_delimited

        table = read_delimited(path, path.name, options)
    return Source(table.name, table.columns, (table,))
