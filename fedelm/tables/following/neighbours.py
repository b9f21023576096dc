"""What the text that is already counted shows about new lines, where marks and fingerprints cannot tell."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from fedelm.tables.hashing import RUN

NEAR_BYTES = 2**16
"""A line is compared with those in so many bytes before it."""
SEARCHED_FILES, SEARCHED_BYTES = 100, 2**25
"""A new file's lines are sought in so much of the latest text."""
UNLIKELY = 1e-5
"""Repeats that chance would give less often than this are copies."""


def joined_line(file: BinaryIO, start: int, seen: int, separator: str) -> bytes | None:
    """The line at `start`, if its first cell seems to be a dead writer's `seen` bytes and then a whole cell.

    A slow write leaves a cell like those above it. A tear leaves a longer one, whose end is like them.
    """
    first = file.seek(max(start - NEAR_BYTES, 0))
    above = [line.split(separator.encode())[0] for line in file.read(start - first).splitlines()[1:] if line]
    line = b"".join(file.read(NEAR_BYTES).splitlines()[:1])
    cell = line.split(separator.encode())[0]
    if len(above) < RUN or len(cell) <= seen:
        return None

    def fits(text: bytes) -> bool:
        sizes = len, _before_point
        return all(min(map(size, above)) <= size(text) <= max(map(size, above)) for size in sizes)

    return line if fits(cell[seen:]) and not fits(cell) else None


def _before_point(cell: bytes) -> int:
    return len(re.split(rb"[.,]", cell.lstrip(b"-"))[0])


def origin(path: Path, rows: int, counted: Iterable[tuple[str, Path, int]]) -> str | None:
    """The file that holds most of the last `rows` lines at `path`. Each comes with its counted bytes."""
    own = _lines(_before(path, path.stat().st_size, NEAR_BYTES))[1:][-rows:]
    room = SEARCHED_BYTES
    for name, other, size in counted if own else ():
        text = _before(other, size, room)
        if own[len(own) // 2] in text:
            distinct = set(lines := _lines(text))
            repeats = len(distinct.intersection(own))
            # A new line is among them about twice as often as one of theirs is among those above it,
            # and there are at most 4^repeats ways to choose the lines that are.
            chance = 2 * (len(lines) - len(distinct) + 1) / len(lines)
            if 2 * repeats >= len(own) and min(4 * chance, 1) ** repeats < UNLIKELY:
                return name
        if not (room := room - len(text)):
            break
    return None


def _before(path: Path, end: int, most: int) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(end - file.seek(max(end - most, 0)))
    return b""


def _lines(text: bytes) -> list[bytes]:
    return list(filter(bytes.strip, text.splitlines()))
