"""Delimited text that a writer may have left torn: a line that is no row costs only that line."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import BinaryIO

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.tables.hashing import RUN
from fedelm.tables.names import canonical
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.delimited import DelimitedText
from fedelm.tables.readers.grid import repeated_header
from fedelm.tables.readers.header import HEAD, Header, Row
from fedelm.tables.readers.splitting import BadRow, Lines
from fedelm.tables.table import Dialect

QUOTED = 2000
"""The characters of a broken line that are kept for its report."""
MOST_BROKEN = 100_000
"""In one file. Their texts are held in memory."""
NEAR_BYTES = 2**16
"""A line is compared with those in so many bytes before it."""


@dataclass(frozen=True)
class Broken:
    line: int
    problem: str
    text: str
    hash: int | None = None
    """If the line can be read as a row."""


class FollowedText(DelimitedText):
    """`torn` is the start of the first line, as once seen. If a writer died there, a row may follow it."""

    def __init__(
        self, path: Path, name: str, options: FileOptions, dialect: Dialect | None, before: int, torn: str
    ) -> None:
        super().__init__(path, name, options, dialect, before)
        self._torn, self.broken = torn, dict[int, Broken]()
        self.mended = False
        """Whether the first row was cut loose from a torn one before it."""
        self.unfinished = ""
        """The last lines, left out because they lie in a quoted cell that their writer may yet close."""

    def lacks_header(self) -> bool:
        """Whether it opens with rows of its dialect, as a file does that was emptied under its writer."""
        head = list(filter(str.strip, islice(self.text(), HEAD if self.dialect else 0)))
        cells = next(filter(None, map(self._as_row, head[:2])), [])
        numeric = any(re.match(r" *[-+.]?\d", cell) for cell in cells)
        return numeric and all(self._named(line) <= 0.5 for line in head)

    def text(self) -> Iterator[str]:
        """A file that is emptied under its writer may begin with a hole, which reads as NUL characters."""
        lines = super().text()
        if not self.before:
            yield from islice(filter(None, (line.lstrip("\0") for line in lines)), 1)
        yield from lines

    def header(self, rows: list[Row]) -> Header:
        """Among a few rows, two that ran into one would pass for the table's width."""
        with suppress(InputError):
            return super().header(rows)
        usual = mode(len(row.cells) for row in rows) if rows else 0
        return super().header([row for row in rows if len(row.cells) <= usual])

    def split(self, lines: Lines, width: int) -> tuple[list[str], int]:
        """A writer that starts again may repeat the header."""
        again = width and self._named(line := next(lines.ahead())) == 1 and re.search(r"[^\W\d]", line)
        return ([], 1) if again else super().split(lines, width)

    def fitted(self, batch: pa.RecordBatch) -> pa.RecordBatch | None:
        rows = super().fitted(batch)
        return rows if rows and repeated_header(rows) is None else None

    def reject(self, lines: Lines, bad: BadRow) -> list[str]:
        line, *later = islice(lines.ahead(), 3)
        if bad.unfinished and not any(map(self._as_row, later)):
            rest = list(lines.ahead())
            self.unfinished = "".join(rest)
            lines.drop(len(rest))
            return []
        problem = f"{bad.problem.partition('. ')[0]}."
        torn = self._torn if lines.number == self.before + 1 else ""
        if cells := self._as_row(line[len(torn) :]) if torn else []:
            self.mended, problem, line = True, "the row is torn.", torn
        self.broken[lines.number] = Broken(lines.number, problem, line.strip()[:QUOTED])
        require(len(self.broken) <= MOST_BROKEN, f"{self.name} has over {MOST_BROKEN:,} broken lines.")
        return cells

    def _as_row(self, line: str) -> list[str]:
        """Its cells, if it is a whole row."""
        with suppress(BadRow):
            return super().split(Lines(iter([line])), len(self.columns))[0] if line.strip() else []
        return []

    def _named(self, line: str) -> float:
        """The share of the columns whose names stand in the line."""
        cells = {cell.strip(' "\r\n\ufeff').casefold() for cell in line.split(self.separator)}
        return sum(canonical(name) in cells for name in self.columns) / len(self.columns)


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
