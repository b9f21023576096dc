"""Taking the lines that are no rows out of a private copy of delimited text, so that the rest can be read."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.names import canonical
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.grid import wrong_width
from fedelm.tables.readers.header import HEAD
from fedelm.tables.readers.quoting import regular_lines
from fedelm.tables.readers.text import open_text
from fedelm.tables.table import Dialect

QUOTED = 2000
"""The characters of a broken line that are kept for its report."""
MOST_BROKEN = 100_000
"""In one file. Their texts are held in memory."""

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_OPEN_QUOTE = "a quote opens a cell and is not closed."


@dataclass(frozen=True)
class Broken:
    line: int
    problem: str
    text: str
    hash: int | None = None
    """If the line can be read as a row."""


@dataclass
class Cleaned:
    broken: list[Broken] = field(default_factory=list)
    mended: bool = False
    """Whether the first row was cut loose from a torn one before it."""
    unfinished: str = ""
    """The last lines, left out because they lie in a quoted cell that their writer may yet close."""


def blank_broken(
    path: Path, name: str, options: FileOptions, dialect: Dialect, before: int | None, torn: bytes
) -> Cleaned:
    """Blank the broken lines, so that the others keep their numbers.

    They follow `before` lines of the file, or else come with their header. `torn` is the start of the first
    line, as it was once seen. If a writer died there, a whole row may follow it.
    """
    found, lines, skipped = Cleaned(), _Ahead(_lines(path, options, bool(before))), skipped_lines(options)
    number, in_heading = (before or 0) + 1, before is None and options.header
    start = torn.decode(options.encoding, "surrogateescape")
    draft = path.with_name(f"cleaned-{path.name}")
    with draft.open("w", encoding=options.encoding, errors="surrogateescape") as kept:
        while (line := next(iter(lines), None)) is not None:
            size, problem, instead = 1, None, None
            if in_heading:
                in_heading = _named(line, dialect) <= 0.5
            elif _named(line, dialect) == 1 and re.search(r"[^\W\d]", line):
                instead = "\n"  # A writer that starts again may repeat the header.
            elif line.strip() and not any(number in span for span in skipped):
                size, problem = _record(iter(lines), dialect)
            if problem == _OPEN_QUOTE and lines.ended and not _goes_on(lines, dialect):
                found.unfinished = "".join(lines.read)
                kept.write("\n")
                break
            if problem:
                size, instead = 1, "\n"
                if start and (rest := line[len(start) :]).strip() and not _record(iter([rest]), dialect)[1]:
                    found.mended, problem, line, instead = True, "the row is torn.", start, rest
                found.broken.append(Broken(number, problem, line.strip()[:QUOTED]))
                require(len(found.broken) <= MOST_BROKEN, f"{name} has over {MOST_BROKEN:,} broken lines.")
            kept.write(instead or "".join(islice(lines, size)))
            lines.drop(size)
            number, start = number + size, ""
    draft.replace(path)
    return found


def lacks_header(path: Path, options: FileOptions, dialect: Dialect) -> bool:
    """Whether text opens with rows of this dialect, as a file does that was emptied under its writer."""
    head = [line for line in islice(_Ahead(_lines(path, options)), HEAD) if line.strip()]
    rows = (line for line in head[:2] if not _record(iter([line]), dialect)[1])
    numeric = [any(re.match(r"[-+.]?\d", cell) for cell in _cells(line, dialect)) for line in rows]
    return bool(numeric) and numeric[0] and all(_named(line, dialect) <= 0.5 for line in head)


def copy_head(path: Path, options: FileOptions, lines: int) -> Path:
    head = path.with_name(f"head-{path.name}")
    text = "".join(islice(_lines(path, options), lines))
    head.write_bytes(text.encode(options.encoding, "surrogateescape"))
    return head


class _Ahead:
    """Lines that can be read again until they are dropped. Each ends in a line feed, however it ended."""

    def __init__(self, source: Iterator[str]) -> None:
        self._source, self.read, self.ended = source, deque[str](), False

    def __iter__(self) -> Iterator[str]:
        for place in count():
            if place == len(self.read):
                self.read.extend(islice(self._source, 1))
            self.ended = place == len(self.read)
            if self.ended:
                return
            yield self.read[place].rstrip("\r\n") + "\n"

    def drop(self, lines: int) -> None:
        for _ in range(lines):
            self.read.popleft()


def _lines(path: Path, options: FileOptions, begun: bool = False) -> Iterator[str]:
    """A file that is emptied under its writer may begin with a hole, which reads as NUL characters."""
    with open_text(path, options.encoding, "surrogateescape", newline="") as file:
        for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), ""):
            if begun or (line := line.lstrip("\0")):
                begun = True
                yield line


def _record(lines: Iterator[str], dialect: Dialect) -> tuple[int, str | None]:
    """The number of lines that the first row takes, and its fault."""
    try:
        text = next(regular_lines(lines, dialect.separator, ""))
    except InputError:
        return 1, _OPEN_QUOTE
    if len(text) > MAX_LINE_BYTES or _NOT_TEXT.search(text):
        return 1, "the line is too long, or is not text in the file's encoding."
    cells, width = _cells(text, dialect), len(dialect.columns)
    if "".join(cells[width:]).strip() or (len(cells) < width and "".join(cells).strip()):
        return 1, wrong_width(len(cells) > width, width)
    return text.count("\n"), None


def _goes_on(lines: _Ahead, dialect: Dialect) -> bool:
    """Whether whole rows follow the first line, so that it is not the start of a longer cell."""
    return any(line.strip() and not _record(iter([line]), dialect)[1] for line in islice(lines, 1, 3))


def _cells(text: str, dialect: Dialect) -> list[str]:
    return next(csv.reader([text.strip(" \n")], delimiter=dialect.separator, skipinitialspace=True), [])


def _named(line: str, dialect: Dialect) -> float:
    """The share of the columns whose names stand in the line."""
    cells = {cell.strip(' "\n\ufeff').casefold() for cell in line.split(dialect.separator)}
    return sum(canonical(name) in cells for name in dialect.columns) / len(dialect.columns)
