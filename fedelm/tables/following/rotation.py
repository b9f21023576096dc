"""The files of a followed path, among them those that rotation has renamed or compressed."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.tables.readers.formats import FORMATS, format_of
from fedelm.tables.readers.sources import listed, name_in, unread_files

UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.CompressedInputStream(str(path), "zstd"),
}
DAMAGED = (EOFError, lzma.LZMAError, zlib.error, pa.ArrowException)
"""What they raise beside `OSError`."""

_STAMP = re.compile(r"(.*\.[^\W\d]\w*)[-._]\d[\d._:TZ-]*")
"""As in live.csv.1, live.csv-20240131 and live.csv.2024-01-31_12."""


@dataclass(frozen=True)
class Followed:
    path: Path
    name: str
    """For messages."""

    @property
    def packing(self) -> str | None:
        suffix = self.path.suffix.lower()
        return suffix if suffix in UNPACKERS else None

    @property
    def original(self) -> Path:
        """The name before it was rotated or compressed."""
        name = Path(self.name).with_suffix("") if self.packing else Path(self.name)
        match = _STAMP.fullmatch(name.name)
        return name.with_name(match[1]) if match and name.suffix.lower() not in FORMATS else name

    @property
    def is_text(self) -> bool:
        return format_of(self.original) in (None, "delimited text", "ARFF", "LIBSVM")

    @property
    def is_plain(self) -> bool:
        """Whether it can be read up to any line."""
        return self.is_text and not self.packing


def followed_files(
    path: Path, is_moved: Callable[[Followed], bool]
) -> tuple[list[Followed], tuple[str, ...]]:
    """The files in the order in which they were written, and warnings about those that are not read.

    Beside a single file lie its rotated forms, and any other file that `is_moved` recognises.
    """
    if path.is_dir():
        found = listed(path)
        others = (file for files in found.unread.values() for file in files if not format_of(file))
        rotated = {file for file in others if format_of(Followed(file, file.name).original)}
        unread = {why: [file for file in files if file not in rotated] for why, files in found.unread.items()}
        files = [Followed(file, name_in(path, file)) for file in (*found.tables, *sorted(rotated))]
        return sorted(files, key=_order), unread_files(path, unread)
    files = [Followed(path, path.name)]
    with suppress(OSError):
        beside = (Followed(file, file.name) for file in path.parent.iterdir() if file.name != path.name)
        files += [file for file in beside if file.original.name == path.name or is_moved(file)]
    return sorted(files, key=_order), ()


def _order(file: Followed) -> tuple[Path, float]:
    if file.original.as_posix() != file.name:
        with suppress(OSError):
            return file.original, file.path.stat().st_mtime
    return file.original, float("inf")
