"""A small, filtered or sorted piece of a counted file, which no fingerprint shows. Its lines do."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

LAST_BYTES, SEARCHED_FILES, SEARCHED_BYTES = 2**16, 100, 2**25
"""A new file's last lines are sought in so much of the latest text."""
UNLIKELY = 1e-5
"""Repeats that chance would give less often than this are copies."""


def origin(path: Path, rows: int, counted: Iterable[tuple[str, Path, int]]) -> str | None:
    """The file that holds most of the last `rows` lines at `path`. Each comes with its counted bytes."""
    own = _lines(_before(path, path.stat().st_size, LAST_BYTES))[1:][-rows:]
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
