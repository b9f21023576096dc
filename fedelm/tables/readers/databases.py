"""The rows of a query on SQLite, DuckDB or PostgreSQL. Each read has a connection that cannot write.

A driver's message may quote the query or a cell, so it goes only into an error's detail.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from uuid import UUID

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import batch_rows
from fedelm.tables.locations import Server, without_passwords
from fedelm.tables.names import listing, tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import edited
from fedelm.tables.readers.records import batches_of
from fedelm.tables.table import Table

_TABLES = (
    "SELECT table_schema, table_name FROM information_schema.tables "
    "WHERE table_schema NOT IN ('information_schema', 'pg_catalog')"
)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Database:
    def __init__(self, place: Path | Server) -> None:
        self._place, self.name = place, place.name
        self._rows: Callable[[Any, str], Iterator[pa.RecordBatch]] = _postgresql
        if isinstance(place, Path):
            with self._reading(OSError), place.open("rb") as file:
                self._rows = _duckdb if file.read(12)[8:] == b"DUCK" else _sqlite

    def subquery(self, query: str | None) -> str:
        """What can follow FROM. Without a query, that is the database's only table."""
        if query:
            return f"({query.rstrip().rstrip(';')}\n) AS given"
        sqlite = "SELECT 'main', name FROM sqlite_master WHERE type IN ('table', 'view') "
        sql = f"{sqlite} AND name NOT LIKE 'sqlite_%'" if self._rows is _sqlite else _TABLES
        tables = [tuple(row.values()) for batch in self.batches(sql) for row in batch.to_pylist()]
        if len(tables) != 1:
            problem = f"{self.name} has {len(tables):,} tables: choose the rows with --query."
            names = sorted(name for _, name in tables)
            raise InputError(problem, f"They are {listing(names)}." if names else "")
        return ".".join(map(quoted, tables[0]))

    def table(self, sql: str, options: FileOptions) -> Table:
        (empty,) = self.batches(f"SELECT * FROM ({sql}) AS chosen LIMIT 0")
        read, notation = partial(self.batches, sql), Notation.declared(options.decimal)
        table = Table(name=self.name, columns=tuple(empty.column_names), read=read, notation=notation)
        return edited(table.with_columns(tidy(table.columns, self.name), range(empty.num_columns)), options)

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        """An empty batch, which names the columns, and then the rows."""
        with self._reading(Exception):
            yield from self._rows(self._place, sql)

    @contextmanager
    def _reading(self, kind: type[Exception]) -> Iterator[None]:
        """Each driver has errors of its own, and Arrow passes some of them on as others."""
        try:
            yield
        except (InputError, MemoryError):
            raise
        except kind as error:
            raise InputError(
                f"The database {self.name} could not be read: check that it can be reached, and --query.",
                without_passwords(" ".join(str(error).split()))[:400],
            ) from None


def _sqlite(path: Any, sql: str) -> Iterator[pa.RecordBatch]:
    """Any cell may have any type, so the rows come one by one."""
    uri = f"file:{quote(str(path))}?mode=ro"
    with closing(sqlite3.connect(uri, uri=True, check_same_thread=False)) as connection:
        connection.execute("PRAGMA query_only = ON")
        rows = connection.execute(sql)
        columns = [name for name, *_ in rows.description]
        yield pa.record_batch([pa.nulls(0)] * len(columns), names=columns)
        yield from batches_of(rows, columns)


def _duckdb(path: Any, sql: str) -> Iterator[pa.RecordBatch]:
    import duckdb

    # Without external access, a query can neither write a file nor fetch an extension.
    with duckdb.connect(path, read_only=True, config={"enable_external_access": False}) as connection:
        result = connection.sql(sql)
        yield from _plain(result.to_arrow_reader(batch_rows(len(result.columns))))


def _postgresql(server: Any, sql: str) -> Iterator[pa.RecordBatch]:
    try:
        from adbc_driver_postgresql import dbapi
    except ImportError:
        raise InputError("PostgreSQL needs a driver: pip install 'fedelm[postgres]'.") from None
    with dbapi.connect(server.url) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        cursor.execute(sql)
        yield from _plain(cursor.fetch_record_batch())


def _plain(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    names, size = reader.schema.names, batch_rows(len(reader.schema))
    require(names, "The query gives no column: check --query.")
    yield pa.record_batch([pa.nulls(0)] * len(names), names=names)
    for batch in reader:
        whole = pa.record_batch(list(map(_converted, batch.columns)), names=names)
        yield from (whole[start : start + size] for start in range(0, len(whole), size))


def _converted(cells: pa.Array) -> pa.Array:
    """PostgreSQL's types that Arrow lacks come as the server's own text or bytes."""
    if not isinstance(cells.type, pa.BaseExtensionType):
        return cells
    kind, cells = getattr(cells.type, "type_name", "uuid" * (cells.type == pa.uuid())), cells.storage
    if kind == "numeric":
        return cells.cast(pa.float64())
    if kind == "uuid":
        return pa.array([cell and str(UUID(bytes=cell)) for cell in cells.to_pylist()], pa.string())
    return cells.cast(pa.string()) if kind == "citext" else cells
