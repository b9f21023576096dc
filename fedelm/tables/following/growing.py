"""A file or folder that grows: what is new in it since the last look, in whole lines and whole files."""

import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from stat import S_ISREG

from fedelm.errors import InputError, require
from fedelm.tables.account import counted
from fedelm.tables.following.extracts import SEARCHED_FILES, origin
from fedelm.tables.following.marks import Mark, Marks
from fedelm.tables.following.new_rows import FileReader, NewRows, Reading
from fedelm.tables.following.rotation import Followed, followed_files
from fedelm.tables.hashing import RUN
from fedelm.tables.names import listing
from fedelm.tables.options import FileOptions

PATIENCE_SECONDS = 2.0
"""A file's trouble is reported once it has lasted this long. Until then the file may be half written."""
RETRY_SECONDS = 30.0
"""A file that seems damaged is tried again this often, since a failing disk looks the same to a reader."""
SLOW_SECONDS, REST = 5.0, 10
"""After a failure that took this long, a file rests for so many times as long."""
KEPT_FILES, KEPT_BYTES = 32, 2**20
"""The new rows of so many small files stay in memory, and so are read only once."""

Stamp = tuple[int, ...]
Take = Callable[[NewRows], None]
"""If it raises `InputError` or `OSError`, it has taken no row."""


@dataclass(frozen=True)
class _Trouble:
    text: str
    stamp: Stamp | None = None
    """For a file that cannot be read in part, so that its trouble counts as new while it grows."""
    stalls: bool = True
    """Whether whole rows are kept waiting."""
    since: float = field(default_factory=time.monotonic, compare=False)


@dataclass(frozen=True)
class _Visit:
    stamp: Stamp
    not_before: float = 0.0
    again: float = float("inf")
    """When the file is read again although it has not changed."""

    def is_due(self, stamp: Stamp, now: float) -> bool:
        return now >= (self.again if stamp == self.stamp else self.not_before)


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
        self._path, self._options, self._scratch, self._notify = path, options, scratch, notify
        self.marks = Marks(marks or {})
        self._dialect = next((mark.dialect for mark in reversed(self.marks.values()) if mark.dialect), None)
        self.present: Collection[str] = ()
        self._texts: dict[str, Path] = {}
        self._visits: dict[str, _Visit] = {}
        self._troubles: dict[str, _Trouble] = {}
        self._reported: set[str] = set()

    @property
    def stalled(self) -> bool:
        """Whether some file's rows cannot be taken."""
        return any(trouble.stalls for trouble in self._lasting())

    def rewind(self) -> None:
        """Have the next look read everything again."""
        self.marks, self._visits = Marks(), {}

    def look(self, take: Take, without: Collection[str] = ()) -> None:
        """Hand over what is new in each file that has changed."""
        shutil.rmtree(self._scratch, ignore_errors=True)
        files, unread = followed_files(self._path, self._moved())
        stamps = {file.name: stamp for file in files if (stamp := _stamp(file.path))}
        self.present, now = stamps.keys(), time.monotonic()
        self._texts = {file.name: file.path for file in files if file.is_plain}
        for name in self._visits.keys() - self.present:
            del self._visits[name]
            self._note(name, None)
        resting = {name for name, visit in self._visits.items() if not visit.is_due(stamps[name], now)}
        due = stamps.keys() - resting - set(without)
        changed = [file for file in files if file.name in due]
        self.marks.follow_renames(changed, self.present)
        first = self._dialect is None
        for number, file in enumerate(changed):
            self._visit(file, stamps[file.name], number, take)
        if first and self._dialect:  # A file that lacks a header can now be read.
            for number, file in enumerate(changed):
                if file.name not in self.marks:
                    self._visit(file, stamps[file.name], number, take)
        self._report([*unread, *(trouble.text for trouble in self._lasting())])

    def _moved(self) -> Callable[[Followed], bool]:
        """Recognises where a single followed file has gone, whose writer may not yet have let go of it."""
        marks, own = self.marks, self._path.name
        left = own in self.marks and not marks.holds(Followed(self._path, own), own)
        return lambda file: marks.holds(file, file.name) or (left and marks.holds(file, own))

    def _visit(self, file: Followed, stamp: Stamp, number: int, take: Take) -> None:
        began, trouble, pause = time.monotonic(), None, float("inf")
        try:
            if self._advance(file, number, take):
                trouble = _Trouble(f"The last line of {file.name} waits for its line end.", stalls=False)
        except InputError as error:
            text = f"{error.message} No new row of this file is taken until that is mended. {error.detail}"
            trouble, pause = _Trouble(text.strip(), None if file.is_plain else stamp), RETRY_SECONDS
        except OSError as error:
            text = f"{file.name} cannot be read or copied ({error.strerror or error}). The site keeps trying."
            trouble, pause = _Trouble(text), 0
        took = time.monotonic() - began
        rested = began + REST * took * (took > SLOW_SECONDS and pause < float("inf"))
        self._visits[file.name] = _Visit(stamp, rested, max(rested, began + pause))
        self._note(file.name, trouble)

    def _advance(self, file: Followed, number: int, take: Take) -> bool:
        """Take what is new, and say whether a line is unfinished."""
        self._scratch.mkdir(exist_ok=True)
        copy, room = self._scratch / str(number), KEPT_BYTES * (number < KEPT_FILES)
        reader = FileReader(file, self.marks.get(file.name, Mark()), self._options, copy, self._dialect, room)
        if reading := reader.read(lambda: self.marks.fingerprints(but=file.name)):
            require(
                not reading.overlap.lost,
                f"{file.name} holds rows that are already counted, and then others than followed them. "
                "Restore it, save its new rows in a file of their own, or have the coordinator use --refit.",
            )
            if file.name not in self.marks and file.name in self._texts and not reading.overlap.related:
                self._refuse_extract(file, reading.mark.rows)
            take(reading.added)
            account = reading.added.table.account
            self._report(map(str, [*account.doubts.values(), *account.notes.values()]))
            self._report(self._remarks(file, reading))
            # A few rows may open two files by chance. If others follow them, they count after all.
            if file.name in self.marks or not (reading.overlap.behind and reading.mark.rows < RUN):
                self.marks.enter(file.name, reading.mark, reading.overlap, self.present)
            self._dialect = reading.mark.dialect or self._dialect
        if mark := self.marks.get(file.name):
            self.marks[file.name] = replace(mark, torn=reader.unended)
        return reader.unended > 0

    def _refuse_extract(self, file: Followed, rows: int) -> None:
        """A fingerprint misses a small piece of its file, and rows that were filtered or sorted."""
        latest = (name for name in reversed(self.marks) if name in self._texts)
        texts = [(name, self._texts[name], self.marks[name].size) for name in islice(latest, SEARCHED_FILES)]
        if other := origin(file.path, rows, texts):
            raise InputError(
                f"{file.name} repeats rows of {other}, which are already counted. "
                "Move it away, or keep only its new rows in it."
            )

    def _remarks(self, file: Followed, reading: Reading) -> Iterator[str]:
        """Wherever content alone could mislead, say what was decided."""
        name, found, known = file.name, reading.overlap, int(reading.overlap.known.sum())
        if name in self.marks:
            return
        if reading.headless and not known:
            yield f"{name} has no header, so it is read with the columns of the file before it."
        if found.inexact:
            yield (
                f"{name} has changed in rows that are already counted. They stay as they were counted, and "
                f"reading goes on after its row {found.known.nonzero()[0][-1] + 1:,}."
            )
        elif twins := [other for other in found.related if other in self.present]:
            yield f"{name} repeats {counted(known, 'row')} of {listing(twins)}, which count once."
        elif 0 < known < RUN and file.original.as_posix() == name:
            yield f"{name} repeats {counted(known, 'row')} of a file that is gone, which count once."
        elif not found.related and self.marks.displaced(name):
            yield f"{name} holds other rows than it did, as after a rotation. All of them count as new."

    def _note(self, name: str, trouble: _Trouble | None) -> None:
        if (former := self._troubles.get(name)) == trouble:
            return
        if former and former.stalls and not (trouble and trouble.stalls):
            self._reported.discard(former.text)
        self._troubles.pop(name, None)
        self._troubles |= {name: trouble} if trouble else {}

    def _lasting(self) -> list[_Trouble]:
        return [item for item in self._troubles.values() if time.monotonic() - item.since >= PATIENCE_SECONDS]

    def _report(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self._reported:
                self._reported.add(text)
                self._notify(text)


def _stamp(path: Path) -> Stamp | None:
    """The change time also moves when permissions are mended. On Windows it is the creation time instead."""
    with suppress(OSError):
        if S_ISREG((status := path.stat()).st_mode):
            return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    return None
