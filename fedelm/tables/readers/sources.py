"""A site's table, whether it is a file, a folder, a database or a frame, as a stream of Arrow batches."""

import csv
import errno
import os
import pkgutil
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import pyarrow as pa

from fedelm.errors import InputError, StorageError, require
from fedelm.tables.account import counted
from fedelm.tables.doubts import Doubt
from fedelm.tables.locations import Server, is_database, located
from fedelm.tables.names import LISTED, canonical, check_width, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.archives import unpack
from fedelm.tables.readers.databases import Database
from fedelm.tables.readers.edits import edited, for_file
from fedelm.tables.readers.formats import FOREIGN, READERS, Contents, contents, format_of, suffix_of
from fedelm.tables.readers.partitions import with_keys
from fedelm.tables.readers.text import WRONG_ENCODING, open_bytes
from fedelm.tables.readers.typed import read_frame
from fedelm.tables.table import Chunk, Table

DEFAULTS = FileOptions()

Reader = Callable[[Path, str, FileOptions], Table]

_DAMAGE = OSError, EOFError, NotImplementedError, csv.Error, zlib.error, zipfile.BadZipFile, pa.ArrowException
_WORKBOOK_STARTS = (b"PK", b"\xd0\xcf")


@dataclass(frozen=True)
class Source:
    name: str
    """For messages. It is never a whole path, because messages may travel."""
    columns: tuple[str, ...]
    tables: tuple[Table, ...]
    in_memory: bool = False
    aside: tuple[str, ...] = ()
    """A folder's hidden, lock and read-me files."""
    unread: tuple[str, ...] = ()
    """Warnings about its other files that are not read."""

    @property
    def sparse(self) -> bool:
        """Whether a column that is not listed is all zeros."""
        return all(table.sparse for table in self.tables)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The data rows, in the same batches on every pass. Files of a folder may differ in their types."""
        return (chunk.batch for chunk in self.chunks())

    def chunks(self, on_rows: Callable[[int], None] | None = None) -> Iterator[Chunk]:
        """The batches with their origins. `on_rows` hears the count of rows after each is dealt with."""
        rows = 0
        for table in self.tables:
            for chunk in table.chunks():
                yield chunk
                rows += len(chunk.batch)
                if on_rows:
                    on_rows(rows)

    @property
    def complete(self) -> bool:
        """After a pass, whether every file and every line below a header was read."""
        return not self.aside and not any(table.account.omissions() for table in self.tables)

    def account(self) -> str:
        """After a pass, how many rows came from which files, and what was skipped."""
        rows = counted(sum(table.account.rows for table in self.tables), "row")
        files = [f"{table.name} ({table.account.rows:,})" for table in self.tables]
        files[LISTED:] = [f"and {counted(len(files) - LISTED, 'more file')}"] * (len(files) > LISTED)
        origin = "memory" if self.in_memory else ", ".join(files) if files[1:] else self.tables[0].name
        sentences = [f"Read {rows} from {origin}."]
        for table in self.tables:
            if omissions := table.account.omissions():
                sentences.append(f"In {table.name}, skipped {' and '.join(omissions)}.")
        if self.aside:
            sentences.append(f"Passed over {listing(self.aside)}: hidden, a lock or a read-me.")
        return " ".join(sentences)

    def doubts(self) -> list[Doubt]:
        """After a pass, those about its files."""
        return [doubt for table in self.tables for doubt in table.account.doubts.values()]

    def notes(self) -> list[str]:
        """After a pass, the notices about its files. One file speaks for all on the same topic."""
        first = {topic: text for table in self.tables[::-1] for topic, text in table.account.notes.items()}
        return [*self.unread, *first.values()]


def open_source(data: object, options: FileOptions = DEFAULTS) -> Source:
    """Open a file, a folder of files, a database, an Arrow table, or a pandas or Polars frame."""
    data = located(data) if isinstance(data, str | os.PathLike) else data
    if isinstance(data, Path | Server) and is_database(data):
        database, options = Database(data), for_file(options, data.name)
        table = database.table(f"SELECT * FROM {database.subquery(options.query)}", options)
        return joined(table.name, [table])
    require(not options.query, "--query is for a SQLite or DuckDB file, or a PostgreSQL URL: leave it out.")
    if not isinstance(data, Path):
        table = edited(read_frame(data, options), options)
        return Source(table.name, table.columns, (table,), in_memory=True)
    path, name = data, name_of(data)
    with _reading(name, "a folder", options):
        check_exists(path)
        require(
            path.is_dir() or path.is_file(),
            f"{name} is a pipe or a device, and cannot be read twice. Save it to a file.",
        )
        found = listed(path)
    require(
        found.tables, f"The folder {name} holds no table. Its files need suffixes such as .csv or .parquet."
    )
    source = joined(name, [open_file(file, name_in(path, file), options) for file in found.tables])
    aside = tuple(name_in(path, file) for file in found.aside)
    return replace(source, aside=aside, unread=unread_files(path, found.unread))


def check_exists(*paths: Path) -> None:
    for path in paths:
        require(path.exists(), f"There is no file or folder {str(path)!r}. Check the path.")


def name_of(path: Path) -> str:
    return Path(os.path.normpath(path.absolute())).name


def listed(path: Path) -> Contents:
    return contents(path) if path.is_dir() else Contents([path])


def name_in(path: Path, file: Path) -> str:
    return Path(name_of(path), file.relative_to(path)).as_posix()


def unread_files(path: Path, unread: dict[str, list[Path]]) -> tuple[str, ...]:
    return tuple(
        f"Did not read {listing([name_in(path, file) for file in files])}: {reason}."
        for reason, files in unread.items()
        if files
    )


def joined(name: str, tables: list[Table]) -> Source:
    """The tables, with one order and spelling of the columns. A sparse one has zeros for the others."""
    owners = {canonical(column): (column, table) for table in reversed(tables) for column in table.columns}
    keys = dict.fromkeys(canonical(column) for table in tables for column in table.columns)
    check_width(len(keys), tables[0].name)
    columns, aligned, zero = tuple(owners[key][0] for key in keys), [], pa.scalar(0.0)
    for table in tables:
        own = {canonical(column): place for place, column in enumerate(table.columns)}
        if not table.sparse and (lacking := sorted(keys.keys() - own)):
            raise InputError(
                f"{table.name} has no column {listing([owners[key][0] for key in lacking])}, unlike "
                f"{owners[lacking[0]][1].name}. The files of a folder need the same columns: move one out."
            )
        aligned.append(table.with_columns(columns, [own.get(key, zero) for key in keys]))
    return Source(name, columns, tuple(aligned))


def open_file(path: Path, name: str, options: FileOptions, reader: Reader | None = None) -> Table:
    """The suffix chooses the format. `reader` takes the place of the usual one of delimited text."""
    options = for_file(options, f"{path.absolute().parent.name}/{name}")
    return edited(with_keys(_open(path, name, options, reader)), options)


def _open(path: Path, name: str, options: FileOptions, reader: Reader | None = None) -> Table:
    require(
        suffix_of(path) not in FOREIGN.split(),
        f"{name}: {suffix_of(path)} files cannot be read. Save the table as CSV, Parquet or Excel.",
    )
    format = format_of(path) or "delimited text"
    with _reading(name, format, options):
        require(path.stat().st_size, f"{name} is empty. Export it again.")
        if format == "Excel" and _is_text(path, name):
            format = "delimited text"
        if not (reader and format == "delimited text"):
            reader = cast(Reader, pkgutil.resolve_name(f"{__package__}.{READERS[format]}"))
        table = reader(path, name, options)
    if options.skip_rows and format not in ("delimited text", "Excel", "zip"):
        table.account.notes["lines"] = f"--skip-rows does not apply to {name}, whose format is {format}."

    def read() -> Iterator[pa.RecordBatch]:
        with _reading(name, format, options):
            yield from table.read()

    return replace(table, read=read)


def _is_text(path: Path, name: str) -> bool:
    """Instruments and web sites name their text .xls, so that a spreadsheet program opens it."""
    with open_bytes(path) as file:
        start = file.read(64)
    require(
        not start.lstrip(b"\xef\xbb\xbf \r\n\t").startswith(b"<"),
        f"{name} is a web page or XML, not a workbook. Open it in a spreadsheet program, and save as .xlsx.",
    )
    return not start.startswith(_WORKBOOK_STARTS)


def read_zip(path: Path, name: str, options: FileOptions) -> Table:
    with ExitStack() as stack:
        copy, others = unpack(path, name, stack)
        table = _open(copy, name, options)
        # Every copy of the table shares its account, so the file lasts as long as any of them.
        weakref.finalize(table.account, stack.pop_all().close)
    if others:
        table.account.notes["zip"] = f"Did not read {listing(others)} in {name}: no table has such a suffix."
    return table


@contextmanager
def _reading(name: str, format: str, options: FileOptions) -> Iterator[None]:
    """A library's own message may quote the file, so it goes only into the detail."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{name}: {WRONG_ENCODING.format(options.encoding)}") from None
    except PermissionError:
        raise InputError(f"{name} may not be read. Check its permissions, and close it elsewhere.") from None
    except _DAMAGE as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise StorageError(f"{name} needs a temporary copy, and that disk is full: see TMPDIR.") from None
        raise InputError(
            f"{name} cannot be read as {format}: it is damaged or of another format. Save it again.",
            detail=str(error)[:400],
        ) from None
