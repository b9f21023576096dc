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
from pathlib import Path
from typing import Any

import msgspec

from fedelm.tables.account import counted

_SEAL = re.compile(rb',"sha256":"([0-9a-f]{64})"\}')
_SEAL_BYTES = len(',"sha256":""}') + 64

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
        with database, open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if entry is None:
                return
            number, previous = database.execute("SELECT * FROM head").fetchone() or _last_in(path)
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            # A full disk can leave half a line, which must not spoil the next one.
            torn = file.read(1) not in (b"", b"\n")
            number = number + 1 if size else 1
            body = msgspec.json.encode(entry | {"line": number, "previous": previous})
            seal = hashlib.sha256(body).hexdigest()
            file.write(b"\n" * torn + body[:-1] + f',"sha256":"{seal}"}}\n'.encode())
            database.execute("REPLACE INTO head (rowid, line, sha256) VALUES (1, ?, ?)", (number, seal))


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
        address = f"{head_of(self.path).absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, timeout=60, uri=True)) as database:
            if found := database.execute("SELECT CAST(line AS INTEGER), sha256 FROM head").fetchone():
                return found[0] or 0, found[1]
        return None
