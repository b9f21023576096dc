"""A site's table, whether it is a file, a folder of files or a frame, as a stream of Arrow batches."""

import csv
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.names import canonical, check_width, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.libsvm import looks_like_libsvm, read_libsvm
from fedelm.tables.readers.text import WRONG_ENCODING, is_gzipped
from fedelm.tables.readers.typed import read_arrow, read_frame, read_parquet
from fedelm.tables.table import Chunk, Table

DEFAULTS = FileOptions()

Reader = Callable[[Path, str, FileOptions], Table]

_SUFFIXES = {
    "delimited text": ".csv .tsv .tab .psv .txt .data .dat",
    "Parquet": ".parquet .parq .pq",
    "Arrow": ".arrow .arrows .feather .ipc",
    "Excel": ".xlsx .xlsm .xlsb .xls .ods",
    "ARFF": ".arff",
    "LIBSVM": ".libsvm .svm .svmlight",
}
FORMATS = {suffix: format for format, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_FOREIGN = ".json .jsonl .xml .zip .bz2 .xz .zst .tar .tgz .sav .dta .sas7bdat .rds .mat .npy .npz .pkl .pdf"


@dataclass(frozen=True)
class Source:
    name: str
    """For messages. It is never a whole path, because messages may travel."""
    columns: tuple[str, ...]
    tables: tuple[Table, ...]
    in_memory: bool = False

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


def open_source(data: object, options: FileOptions = DEFAULTS) -> Source:
    """Open a file, a folder of files, an Arrow table, or a pandas or Polars frame."""
    if not isinstance(data, str | os.PathLike):
        table = replace(read_frame(data, options), date_order=options.date_order)
        return Source(table.name, table.columns, (table,), in_memory=True)
    path = Path(data)
    name = name_of(path)
    with _reading(name, "a folder", options):
        check_exists(path)
        require(
            path.is_dir() or path.is_file(),
            f"{name} is a pipe or a device, and cannot be read twice. Save it to a file.",
        )
        files = named_files(path)
    require(files, f"The folder {name} holds no table. Its files need suffixes such as .csv or .parquet.")
    return joined(name, [open_file(file, its_name, options) for its_name, file in files.items()])


def check_exists(path: Path) -> None:
    require(path.exists(), f"There is no file or folder {str(path)!r}. Check the path.")


def name_of(path: Path) -> str:
    return Path(os.path.normpath(path.absolute())).name


def named_files(path: Path) -> dict[str, Path]:
    """A file, or the tables of a folder, by the names that messages give them."""
    name = name_of(path)
    if not path.is_dir():
        return {name: path}
    return {f"{name}/{file.relative_to(path).as_posix()}": file for file in data_files(path)}


def joined(name: str, tables: list[Table]) -> Source:
    columns = _shared_columns(tables)
    return Source(name, columns, tuple(_aligned(table, columns) for table in tables))


def data_files(folder: Path) -> list[Path]:
    """The tables in a folder and below it, in order of name. Hidden, lock and read-me files are not."""
    return sorted(
        path
        for path in folder.rglob("*")
        if _suffix(path) in FORMATS
        and not any(
            part.lower().startswith((".", "_", "~$", "readme")) for part in path.relative_to(folder).parts
        )
        and not path.is_dir()
    )


def _suffix(path: Path) -> str:
    return (Path(path.stem) if is_gzipped(path) else path).suffix.lower()


def is_plain_text(path: Path) -> bool:
    return not is_gzipped(path) and FORMATS.get(_suffix(path)) not in ("Parquet", "Arrow", "Excel")


def open_file(path: Path, name: str, options: FileOptions, reader: Reader | None = None) -> Table:
    """By default the suffix and the first lines choose the reader."""
    suffix = _suffix(path)
    require(
        suffix not in _FOREIGN.split(),
        f"{name}: {suffix} files cannot be read. Save the table as CSV, Parquet or Excel.",
    )
    format = FORMATS.get(suffix, "delimited text")
    with _reading(name, format, options):
        require(path.stat().st_size, f"{name} is empty. Export it again.")
        if format == "delimited text" and not reader and looks_like_libsvm(path, name, options.encoding):
            format = "LIBSVM"
        table = (reader or _reader(format))(path, name, options)

    def read() -> Iterator[pa.RecordBatch]:
        with _reading(name, format, options):
            yield from table.read()

    return replace(table, read=read, date_order=options.date_order)


def _reader(format: str) -> Reader:
    """A reader's library is imported only for a file that needs it."""
    if format == "delimited text":
        from fedelm.tables.readers.delimited import read_delimited

        return read_delimited
    if format == "Excel":
        from fedelm.tables.readers.excel import read_excel

        return read_excel
    if format == "ARFF":
        from fedelm.tables.readers.arff import read_arff

        return read_arff
    return {"Parquet": read_parquet, "Arrow": read_arrow, "LIBSVM": read_libsvm}[format]


@contextmanager
def _reading(name: str, format: str, options: FileOptions) -> Iterator[None]:
    """A library's own message may quote the file, so it goes only into the detail."""
    try:
        yield
    except UnicodeError:
        raise InputError(f"{name}: {WRONG_ENCODING.format(options.encoding)}") from None
    except PermissionError:
        raise InputError(f"{name} may not be read. Check its permissions, and close it elsewhere.") from None
    except (OSError, EOFError, csv.Error, zlib.error, pa.ArrowException) as error:
        raise InputError(
            f"{name} cannot be read as {format}: it is damaged or of another format. Save it again.",
            detail=str(error)[:400],
        ) from None


def _shared_columns(tables: list[Table]) -> tuple[str, ...]:
    owners = {canonical(column): (column, table) for table in reversed(tables) for column in table.columns}
    keys = dict.fromkeys(canonical(column) for table in tables for column in table.columns)
    check_width(len(keys), tables[0].name)
    for table in tables:
        if not table.sparse and (lacking := sorted(keys.keys() - map(canonical, table.columns))):
            raise InputError(
                f"{table.name} has no column {listing([owners[key][0] for key in lacking])}, unlike "
                f"{owners[lacking[0]][1].name}. The files of a folder need the same columns: move one out."
            )
    return tuple(owners[key][0] for key in keys)


def _aligned(table: Table, columns: tuple[str, ...]) -> Table:
    """The table with its folder's order and spelling of the columns."""
    own = {canonical(column): position for position, column in enumerate(table.columns)}
    positions = [own.get(canonical(column)) for column in columns]

    def read() -> Iterator[pa.RecordBatch]:
        for batch in table.read():
            zeros = pa.array(np.zeros(len(batch)))
            yield pa.record_batch(
                [zeros if at is None else batch.column(at) for at in positions], names=columns
            )

    return table if table.columns == columns else replace(table, columns=columns, read=read)
