"""One look at one file: the rows that its mark and the other files' fingerprints do not know."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Mask
from fedelm.errors import InputError, require
from fedelm.tables.following.broken_lines import QUOTED, Broken, FollowedText, joined_line
from fedelm.tables.following.fingerprints import Fingerprint, Overlap, as_stored, overlap
from fedelm.tables.following.marks import Mark, begins_with, digest_of
from fedelm.tables.following.rotation import DAMAGED, UNPACKERS, Followed
from fedelm.tables.hashing import Tokens, row_hashes
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import for_file
from fedelm.tables.readers.sources import open_file
from fedelm.tables.readers.text import is_utf8
from fedelm.tables.table import Dialect, Preamble, Table

_CHANGED = errno.EAGAIN, "it changed while it was read"


@dataclass(frozen=True)
class NewRows:
    """A file's new rows, with the hash of each, and its new lines that are no rows."""

    table: Table
    hashes: Tokens
    broken: list[Broken]

    def keeping(self, kept: Mask) -> "NewRows":
        if kept.all():
            return self
        table = self.table

        def read() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in table.read():
                part = kept[start : (start := start + len(batch))]
                require(len(part) == len(batch), f"{table.name} changed while it was read.")
                yield batch.filter(part)

        def locate(row: int) -> str:
            return table.locate(int(np.flatnonzero(kept)[row]))

        chosen = replace(table, read=read, locate=locate, preamble=Preamble())
        return NewRows(chosen, self.hashes[kept], self.broken)


@dataclass(frozen=True)
class Reading:
    added: NewRows
    mark: Mark
    """The file's, once the new rows are taken."""
    overlap: Overlap
    headless: bool
    unfinished: bytes
    """The last lines, which wait for the end of a quoted cell."""


class FileReader:
    """Text is read from a private copy, which stays as it is.

    `usual` is the dialect of the last file. Rows that fit in `room` bytes are read only once.
    """

    def __init__(
        self, file: Followed, mark: Mark, options: FileOptions, copy: Path, usual: Dialect | None, room: int
    ) -> None:
        self._file, self._mark, self._usual = file, mark, mark.dialect or usual
        self._options = for_file(options, f"{file.path.absolute().parent.name}/{file.original.as_posix()}")
        self._copy = copy.with_suffix(file.original.suffix)
        self._room, self._plain = room, file.is_plain
        known = mark.dialect and mark.fingerprint and not mark.shared
        self._resumes = bool(known and self._plain and _narrow(options.encoding))
        self.unended = 0
        """After `read`, the bytes at the file's end that are not yet a row."""

    def read(self, others: Callable[[], dict[str, Fingerprint]]) -> Reading | None:
        """None if the file has no further line, or no row at all."""
        mark, encoding = self._mark, self._options.encoding
        with self._file.path.open("rb", buffering=0) as file:
            if not begins_with(file, mark):
                raise OSError(*_CHANGED)
            size = file.seek(0, os.SEEK_END)
            end = _end_of_lines(file, size, encoding) if self._plain else size
            self.unended = size - end
            if not end or (end <= mark.size and mark.fingerprint):
                return None
            fingerprints, seen = others(), digest_of(file, end)
            lines = _copy(file, mark.size * self._resumes, end, self._copy) if self._plain else 0
            if self._file.packing:
                reading = self._unpacked(fingerprints)
            else:
                reading = self._judged(self._copy if self._plain else self._file.path, fingerprints)
            reading, unfinished = self._without_joined(file, reading), reading.unfinished * self._plain
            digest = digest_of(file, end - len(unfinished))
            if not self._is_unchanged(file, end, seen):
                raise OSError(*_CHANGED)
        # Until a row stands below it, a line may be a title and not the header.
        if not reading.mark.rows:
            return None
        end, self.unended = end - len(unfinished), self.unended + len(unfinished)
        lines += mark.lines * self._resumes - _line_count(unfinished)
        return replace(reading, mark=replace(reading.mark, size=end, digest=digest, lines=lines))

    def _without_joined(self, file: BinaryIO, reading: Reading) -> Reading:
        """A row torn in its first cell and the next make a sound line. It is hashed, as in any copy."""
        mark, added = self._mark, reading.added
        sound = len(added.hashes) and not reading.overlap.known.any()
        if not (self._resumes and mark.torn and mark.dialect and sound):
            return reading
        line = joined_line(file, mark.size, mark.torn, mark.dialect.separator)
        if line is None or any(broken.line == mark.lines + 1 for broken in added.broken):
            return reading
        problem = "the first cell seems to be a torn row's start, joined to the next row's first cell."
        text = line.decode(self._options.encoding, "replace")[:QUOTED]
        broken = [Broken(mark.lines + 1, problem, text, int(added.hashes[0])), *added.broken]
        return replace(reading, added=replace(added, broken=broken).keeping(np.arange(len(added.hashes)) > 0))

    def _is_unchanged(self, file: BinaryIO, end: int, seen: bytes) -> bool:
        """A rotation in mid-read would give one file's rows the mark of another's bytes."""
        if self._plain:
            same = _end_of_lines(file, end, self._options.encoding) == end
        else:
            same = os.path.samestat(os.fstat(file.fileno()), self._file.path.stat())
        return same and begins_with(file, self._mark) and digest_of(file, end) == seen

    def _unpacked(self, fingerprints: dict[str, Fingerprint]) -> Reading:
        """A last line without its end is a row, unless the text has been followed before: then it is torn."""
        try:
            with UNPACKERS[str(self._file.packing)](self._file.path) as file, self._copy.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        except DAMAGED as error:
            raise InputError(f"{self._file.name} is half written or damaged.", str(error)) from None
        with self._copy.open("r+b", buffering=0) as copy:
            size = copy.seek(0, os.SEEK_END)
            end = copy.seek(_end_of_lines(copy, size, self._options.encoding) if self._file.is_text else size)
            if last := copy.read():
                copy.truncate(copy.seek(end))
                with suppress(InputError):
                    if (reading := self._judged(self._copy, fingerprints)).overlap.known.any():
                        self.unended = len(last)
                        return reading
                copy.write(last)
        return self._judged(self._copy, fingerprints)

    def _judged(self, path: Path, fingerprints: dict[str, Fingerprint]) -> Reading:
        mark, options, name, resumes = self._mark, self._options, self._file.name, self._resumes
        with path.open("rb") as copy:
            torn = copy.read(mark.torn * resumes).decode(options.encoding, "surrogateescape")
        text = FollowedText(path, name, options, self._usual, mark.lines * resumes, torn)
        headless = bool(self._file.is_text and options.header and not resumes and text.lacks_header())
        if not (resumes or headless):
            text = FollowedText(path, name, options, None, 0, "")
        table, (hashes, others) = self._hashed(open_file(path, name, options, lambda *_: text.table()))
        # A mended row is in no other copy of the file, and so has no place in its fingerprint.
        own, whole = mark.fingerprint or Fingerprint(), hashes[text.mended :]
        found = overlap(as_stored(whole, others[text.mended :], fingerprints), fingerprints, appended=resumes)
        broken = [text.broken[line] for line in sorted(text.broken)]
        fingerprint = (own if resumes else Fingerprint()).extended(whole, len(broken))
        if not resumes:
            found.known[: mark.rows] = True
            del broken[: max(each.broken for each in (own, *map(fingerprints.__getitem__, found.related)))]
        if broken and not fingerprint.rows:
            raise InputError(f"{name}, line {broken[0].line}: {broken[0].problem}")
        return Reading(
            NewRows(table, hashes, broken).keeping(np.append(np.ones(int(text.mended), bool), ~found.known)),
            Mark(rows=fingerprint.rows, dialect=table.dialect, fingerprint=fingerprint),
            found,
            headless,
            text.unfinished.encode(options.encoding, "surrogateescape"),
        )

    def _hashed(self, table: Table) -> tuple[Table, Tokens]:
        hashes, first = [np.empty((2, 0), np.uint64)], list[pa.RecordBatch]()
        for chunk in table.chunks():
            hashes.append(_two_hashes(chunk.batch))
            first = first or [chunk.batch]
        if len(hashes) <= 2 and sum(batch.nbytes for batch in first) <= self._room:
            table = replace(table, read=lambda: iter(first))
        return table, np.hstack(hashes)


def _two_hashes(batch: pa.RecordBatch) -> Tokens:
    """Of the rows as they are, and with line feeds for the line ends in cells, as format 2 may have them."""
    fed = [
        pc.replace_substring_regex(x, "\r\n?", "\n") if x.type == pa.string() else x for x in batch.columns
    ]
    own, unified = row_hashes(batch), pa.record_batch(fed, batch.schema.names)
    return np.array([own, own if unified.equals(batch) else row_hashes(unified)])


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
    lines = 0
    with copy.open("wb") as written:
        while data := file.read(min(end - file.tell(), 2**20)):
            written.write(data)
            lines += _line_count(data)
    if file.tell() < end:
        raise OSError(*_CHANGED)
    return lines


def _line_count(data: bytes) -> int:
    return data.count(b"\n") or data.count(b"\r")
