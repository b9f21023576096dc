"""A file or folder that grows: what is new in it since the last look, in whole lines and whole files."""

import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

from fedelm.errors import InputError
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.delimited import read_delimited
from fedelm.tables.readers.formats import is_plain_text
from fedelm.tables.readers.grid import without_first
from fedelm.tables.readers.sources import listed, named_files, open_file, unread_files
from fedelm.tables.readers.text import is_utf8
from fedelm.tables.table import Dialect, Preamble, Table

SAMPLE_BYTES = 4096
"""What has been read of a file is recognised by this many bytes from each of its ends."""
PATIENCE_SECONDS = 2.0
"""A file's trouble is reported once it has lasted this long. Until then the file may be half written."""

Stamp = tuple[int, int]
Take = Callable[[Table], int]
"""Reads all of a table and returns its number of rows. If it raises `InputError`, it has taken none."""


@dataclass(frozen=True)
class Mark:
    """How far one file has been read."""

    size: int = 0
    digest: bytes = b""
    rows: int = 0
    lines: int = 0
    dialect: Dialect | None = None
    """With one, reading goes on at byte `size`. Other files are read from the top, less `rows` rows."""


@dataclass(frozen=True)
class _Trouble:
    text: str
    stamp: Stamp | None
    """For a file that cannot be read in part, so that its trouble counts as new while it grows."""
    since: float = field(compare=False)


class GrowingFiles:
    """Text is read from copies in `scratch`, which stay as they are until the next look."""

    def __init__(
        self,
        path: Path,
        options: FileOptions,
        scratch: Path,
        notify: Callable[[str], None],
        marks: Mapping[str, Mark] | None = None,
    ) -> None:
        self.marks = dict(marks or {})
        self._path, self._options, self._scratch, self._notify = path, options, scratch, notify
        self._seen: dict[str, Stamp] = {}
        self._troubles: dict[str, _Trouble] = {}
        self._reported: set[str] = set()

    def rewind(self) -> None:
        """Have the next look read everything again."""
        self.marks, self._seen = {}, {}

    def look(self, take: Take) -> None:
        """Hand over what is new in each file that has changed."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        self._scratch.mkdir()
        files = named_files(self._path)
        changed = {
            name: stamp for name, path in files.items() if (stamp := _stamp(path)) != self._seen.get(name)
        }
        self._follow_renames(files, [name for name, stamp in changed.items() if stamp])
        for number, (name, stamp) in enumerate(changed.items()):
            if stamp:
                path = files[name]
                trouble = self._try(name, path, self._scratch / f"{number}{path.suffix}", take)
                self._seen[name] = stamp
                self._note(name, trouble, None if is_plain_text(path) else stamp)
        for name in self._seen.keys() - files.keys():
            del self._seen[name]
            self._troubles.pop(name, None)
        lasting = [
            item for item in self._troubles.values() if time.monotonic() - item.since >= PATIENCE_SECONDS
        ]
        self._report([*unread_files(self._path, listed(self._path)), *(trouble.text for trouble in lasting)])

    def _follow_renames(self, files: dict[str, Path], changed: list[str]) -> None:
        """A mark moves with its content, so that a renamed or rotated file is not counted again."""
        strangers = [name for name in changed if not _begins_with(files[name], self.marks.get(name))]
        if not strangers:
            return
        loose = {name: mark for name, mark in self.marks.items() if name in strangers or name not in files}
        moved = {}
        for name in strangers:
            if former := next((old for old, mark in loose.items() if _begins_with(files[name], mark)), None):
                del loose[former]
                moved[name] = self.marks.pop(former)
        self.marks |= moved

    def _try(self, name: str, path: Path, copy: Path, take: Take) -> str | None:
        """Take what is new, and say what is amiss."""
        later = "The file is set aside until it changes."
        try:
            return self._advance(name, path, copy, take)
        except InputError as error:
            return f"{error.message} {later} {error.detail}".strip()
        except OSError as error:
            return f"{name} cannot be read or copied: {error.strerror}. {later}"

    def _advance(self, name: str, path: Path, copy: Path, take: Take) -> str | None:
        mark, text = self.marks.get(name, Mark()), is_plain_text(path)
        if mark.size and not _begins_with(path, mark):
            raise InputError(
                f"{name} has changed in rows that are already counted. Restore them, save new rows under a "
                "new name, or have the coordinator start over with --refit."
            )
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            end = _end_of_lines(file, size, self._options.encoding) if text else size
            if end > mark.size:
                digest = _digest(file, end)
                lines = _copy(file, mark.size if mark.dialect else 0, end, copy) if text else 0
                table = self._open(copy if text else path, name, mark)
                # Until a row stands below it, a line may be a title and not the header.
                if rows := mark.rows + take(table):
                    dialect = table.dialect if text and _narrow(self._options.encoding) else None
                    self.marks[name] = Mark(end, digest, rows, mark.lines + lines if dialect else 0, dialect)
                self._report(table.account.doubts.values())
        return f"The last line of {name} waits for its line end." if end < size else None

    def _open(self, path: Path, name: str, mark: Mark) -> Table:
        if mark.dialect:
            reader = partial(read_delimited, dialect=mark.dialect, lines_before=mark.lines)
            return open_file(path, name, self._options, reader)
        return _without_first(mark.rows, open_file(path, name, self._options))

    def _note(self, name: str, text: str | None, stamp: Stamp | None) -> None:
        if text is None:
            self._troubles.pop(name, None)
        elif self._troubles.get(name) != (trouble := _Trouble(text, stamp, time.monotonic())):
            self._troubles[name] = trouble

    def _report(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._reported:
                self._reported.add(text)
                self._notify(text)


def _stamp(path: Path) -> Stamp | None:
    """The change time also moves when permissions are mended, or another file takes the name."""
    with suppress(OSError):
        status = path.stat()
        return (status.st_size, status.st_ctime_ns) if path.is_file() else None
    return None


def _digest(file: BinaryIO, size: int) -> bytes:
    sample, digest = min(size, SAMPLE_BYTES), hashlib.sha256()
    for start in (0, size - sample):
        file.seek(start)
        digest.update(file.read(sample))
    return digest.digest()


def _begins_with(path: Path, mark: Mark | None) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return mark is not None and _digest(file, mark.size) == mark.digest
    return False


def _narrow(encoding: str) -> bool:
    """Whether a line end is one byte, after which text can be decoded anew."""
    return is_utf8(encoding) or "\n".encode(encoding) == b"\n"


def _end_of_lines(file: BinaryIO, size: int, encoding: str) -> int:
    """Where the last whole line ends. UTF-16 cannot be cut at any byte, so all of it counts or none."""
    start = file.seek(max(size - MAX_LINE_BYTES - 1, 0))
    tail = file.read(size - start)
    if not _narrow(encoding):
        return size if size % 2 == 0 and tail.rstrip(b"\0").endswith((b"\n", b"\r")) else 0
    last = max(tail.rfind(b"\n"), tail.rfind(b"\r"))
    # A line that is already over the limit goes to the reader, which says so.
    return size if last < 0 < start else start + last + 1


def _copy(file: BinaryIO, start: int, end: int, copy: Path) -> int:
    """Copy a range of bytes, and count its lines."""
    file.seek(start)
    feeds = returns = 0
    with copy.open("wb") as written:
        while data := file.read(min(end - file.tell(), 2**20)):
            written.write(data)
            feeds, returns = feeds + data.count(b"\n"), returns + data.count(b"\r")
    return feeds or returns


def _without_first(rows: int, table: Table) -> Table:
    if not rows:
        return table
    return replace(
        table,
        read=lambda: without_first(rows, table.read()),
        locate=lambda row: table.locate(rows + row),
        preamble=Preamble(),
    )
