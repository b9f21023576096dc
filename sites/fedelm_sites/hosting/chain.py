"""A file of JSON lines in which each holds the hash of the one before, so that a change or a gap shows.

A chain cannot show that its own end was cut off. So a small database beside the file, its head, holds the
number and the hash of the last line. The head's lock also lets several sites write to one file.
"""

import hashlib
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

import msgspec

from fedelm.formats.storage import append_lines
from fedelm.tables.account import counted

_SEAL = re.compile(rb',"sha256":"([0-9a-f]{64})"\}')
_SEAL_BYTES = len(',"sha256":""}') + 64
_END = re.compile(rb'"line":(\d+),"previous":"[0-9a-f]*","sha256":"([0-9a-f]{64})"\}\n')
_END_BYTES = 256
_HEAD = "SELECT CAST(line AS INTEGER), CAST(sha256 AS TEXT) FROM head WHERE line + 0 AND sha256 NOT NULL"

Entry = dict[str, Any]
Tip = tuple[int, str]
"""A line's number in the chain, and its hash."""


def head_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.head")


def append(path: Path, entry: Entry | None) -> None:
    """Without an entry, only check that one could be written. Raises `OSError` or `sqlite3.Error`.

    The file is opened anew each time, so that it can be rotated. A new one goes on from the old one's hash.
    """
    head = head_of(path)
    # An administrator may have made the file in a folder that the site cannot write to.
    place = head if os.access(path.parent, os.W_OK) else ":memory:"
    with closing(sqlite3.connect(place, timeout=60)) as database:
        database.executescript(
            "PRAGMA synchronous = OFF; BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS head (line, sha256)"
        )
        with database:
            if entry is None or not path.exists():
                append_lines(path, b"")
            if entry is None:
                return
            head_tip = database.execute(_HEAD).fetchone() or _last_in(path)
            # Only the file is synced, so after a power cut it can be ahead of its head.
            number, previous = max(head_tip, _end_of(path), key=itemgetter(0))
            number = number + 1 if path.stat().st_size else 1
            body = msgspec.json.encode(entry | {"line": number, "previous": previous})
            seal = hashlib.sha256(body).hexdigest()
            append_lines(path, body[:-1] + f',"sha256":"{seal}"}}\n'.encode())
            database.execute("REPLACE INTO head (rowid, line, sha256) VALUES (1, ?, ?)", (number, seal))


def _end_of(path: Path) -> Tip:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        found = _END.search(file.read())
    return (int(found[1]), found[2].decode()) if found else (0, "")


def _last_in(path: Path) -> Tip:
    reading = Reading(path)
    for _ in reading.lines():
        pass
    return reading.tip


@dataclass
class Reading:
    """Once `entries` is exhausted, the fields say what is wrong with the file."""

    path: Path
    problems: list[str] = field(default_factory=list)
    """Signs that the file is not as it was written."""
    notes: list[str] = field(default_factory=list)
    """What could not be checked."""
    tip: Tip = (0, "")
    _before: Tip = (0, "")
    _changed: bool = False

    def entries(self) -> Iterator[tuple[int, Entry]]:
        """Each with its place in the file, from 1."""
        head = self._head()  # First, since a site may go on writing.
        reached = head is None
        for place, entry in self.lines():
            reached |= self.tip == head
            yield place, entry
        if head is None and self.tip[0]:
            self.notes.append(f"Without {head_of(self.path).name}, lines cut off the end would not show.")
        elif head and head[0] > self.tip[0]:
            self.problems.append(
                f"The end is missing: {head_of(self.path).name} records {counted(head[0], 'line')}, and the "
                f"file has {self.tip[0]:,}. Rotation does this too, until the site next writes."
            )
        elif not reached and not self.problems:
            self.problems.append(f"No line has the hash that {head_of(self.path).name} records for the last.")

    def lines(self) -> Iterator[tuple[int, Entry]]:
        unchained = 0
        with self.path.open("rb") as file:
            for place, line in enumerate(map(bytes.rstrip, file), 1):
                try:
                    entry = msgspec.json.decode(line, type=dict[str, Any])
                except (ValueError, RecursionError, msgspec.DecodeError):
                    self.notes.append(f"Line {place:,} is unreadable, as after a full disk.")
                    continue
                if self.tip[0] or entry.keys() & {"line", "previous", "sha256"}:
                    self._check(place, line, entry)
                else:
                    unchained += 1
                yield place, entry
        if unchained:
            self.notes.append(f"Version 1 has no chain, so {counted(unchained, 'line')} cannot be checked.")

    def _check(self, place: int, line: bytes, entry: Entry) -> None:
        seal = _SEAL.fullmatch(line[-_SEAL_BYTES:])
        own = hashlib.sha256(line[:-_SEAL_BYTES] + b"}").hexdigest()
        number, previous = entry.get("line"), entry.get("previous")
        if not (seal and seal[1].decode() == own and isinstance(number, int)):
            self.problems.append(f"Line {place:,} was changed or added.")
            if isinstance(number, int):
                self.tip, self._changed = (number, own), True
            return
        if self.tip[0] and (number - 1, previous) == self._before and (number, own) != self.tip:
            self.notes.append(
                f"The site was stopped as it wrote line {place - 1:,}, so that reply never left."
            )
        elif number > self.tip[0] + 1:
            gap = counted(number - self.tip[0] - 1, "line")
            self.problems.append(f"Before line {place:,}, the chain lacks {gap}.")
        elif number <= self.tip[0]:
            self.problems.append(f"Line {place:,} is repeated, or out of its order.")
        elif self.tip[0] and previous != self.tip[1] and not self._changed:
            self.problems.append(f"Line {place:,} does not follow the one before it, so that was changed.")
        elif number == 1 and previous:
            self.notes.append(f"It goes on from an earlier file, whose last hash was {previous}.")
        self._before, self.tip, self._changed = (number - 1, str(previous)), (number, own), False

    def _head(self) -> Tip | None:
        if (head := head_of(self.path)).is_file():
            with suppress(sqlite3.Error), closing(sqlite3.connect(head, timeout=60)) as database:
                return cast(Tip | None, database.execute(_HEAD).fetchone())
        return None
