"""From lines of delimited text to cells. Arrow splits whole blocks, and `split_row` finds a fault."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import accumulate, islice, takewhile, tee

import pyarrow as pa
import pyarrow.csv

from fedelm.tables.cells.conversions import matches
from fedelm.tables.limits import MAX_LINE_BYTES

_DOUBLED = r'"([^"]*(?:""[^"]*)*)"'
_ESCAPED = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
"""As MySQL and R write a cell that holds a quote."""
_OPEN = re.compile(r' *"(?:[^"\\]|""|\\"?)*')


class Lines:
    """A place in a text, from which one can read ahead."""

    def __init__(self, lines: Iterator[str], number: int = 1) -> None:
        self._lines, self.number = lines, number

    def ahead(self) -> Iterator[str]:
        self._lines, ahead = tee(self._lines)
        return ahead

    def within(self, most: int, letters: int) -> int:
        """How many of the next lines have no more than so many letters."""
        return len(list(takewhile(letters.__ge__, accumulate(map(len, islice(self.ahead(), most))))))

    def drop(self, count: int) -> None:
        deque(islice(self._lines, count), maxlen=0)
        self.number += count


class BadRow(Exception):
    """A line that begins no row. Skipping the `lines` would mend it."""

    def __init__(self, problem: str, *lines: int, unfinished: bool = False) -> None:
        self.problem, self.lines, self.unfinished = problem, lines, unfinished
        """Whether the text ends within a quoted cell."""


@cache
def _regular_row(separator: str, prose: bool = False) -> str:
    """For both RE2 and `re`: a row in which a cell that opens with a quote is all in quotes.

    It takes one line, unless a cell is `prose`. That can hide no rows, since a space follows each separator
    in it, and none between the cells.
    """
    mark = rf"\x{ord(separator):02x}"
    plain = rf'(?:[^" {mark}\r\n][^{mark}\r\n]*)?'
    others = rf'"(?:[^"{mark}]|""|{mark} )*"|{plain}' if prose else f" *{plain}"
    cell = rf'(?:"[^"\r\n]*(?:""[^"\r\n]*)*"|{others})'
    return f"{cell}(?:{mark}{cell})*"


def split_block(lines: Iterator[str], count: int, separator: str) -> tuple[pa.RecordBatch | None, int]:
    """The cells of so many lines, if they are sound rows of one width, and the lines that those take."""
    with suppress(UnicodeEncodeError, csv.Error, pa.ArrowInvalid):
        text = "".join(block := _regular_lines(lines, count, separator))
        if (
            0 < max(map(len, block), default=0) <= MAX_LINE_BYTES
            and "\0" not in text
            and "\ufeff" not in text
        ):
            width = len(next(filter(None, csv.reader(block, delimiter=separator)), [""]))
            names = list(map(str, range(width)))
            reader = pyarrow.csv.open_csv(  # `read_csv` would take over the process's signals.
                pa.BufferReader(pa.scalar(text).as_buffer()),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=MAX_LINE_BYTES, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
            return next(iter(reader.read_all().combine_chunks().to_batches()), None), len(block)
    return None, 0


def _regular_lines(lines: Iterator[str], count: int, separator: str) -> list[str]:
    """The next lines as Arrow reads them, or none if their quotes need `split_row`.

    Some more may close the last cell.
    """
    block = list(islice(lines, count))
    if '"' not in (text := "".join(block)):
        return [" ".join(_words(line)) + "\n" for line in block] if separator == " " else block

    def consists(rows: str, prose: bool) -> bool:
        row = _regular_row(separator, prose)
        return separator != " " and bool(matches(pa.array([rows]), rf"\A(?:{row}[\r\n])*{row}\z")[0])

    rest = _up_to_a_quote(lines) if text.count('"') % 2 else []
    if consists(text + "".join(rest), prose=True):
        return block + rest
    return block if consists(text, prose=False) else []


def split_row(lines: Lines, separator: str) -> tuple[list[str], int]:
    """The cells of the next row, and the lines that it takes. Quotes that would lose rows are a fault."""
    spaced = separator == " "
    whole = next(lines.ahead()).lstrip("\ufeff")  # In joined files, each brings its own byte-order mark.
    text, size = whole.rstrip("\r\n"), 1
    if '"' not in text:
        return _words(text) if spaced or not text else text.split(separator), 1
    if not spaced and re.fullmatch(_regular_row(separator), text):
        return next(csv.reader([text], delimiter=separator)), 1
    cells, at, first = list[str](), 0, lines.number
    while at < len(text) or (not spaced and text.endswith(separator) and at == len(text)):
        match, ahead = _cell(separator).match(text, at), None
        if (not match or match[3]) and len(text) <= MAX_LINE_BYTES and _OPEN.fullmatch(text, at):
            # `"5""` is a cell by itself, unless a later line closes it.
            more = _up_to_a_quote(ahead := islice(lines.ahead(), size, None))
            longer = "".join([whole, *more]).rstrip("\r\n")
            if more and (not match or ((closed := _cell(separator).match(longer, at)) and closed[1])):
                whole, text, size = whole + "".join(more), longer, size + len(more)
                continue
        if not match:
            problem = (
                "a quote opens a cell and is not closed properly. Close it, writing a quote inside a quoted "
                "cell twice"
            )
            raise BadRow(problem, first, unfinished=bool(ahead and not next(ahead, "")))
        doubled, escaped, plain = match.groups("")
        cells.append(doubled.replace('""', '"') or re.sub(r'\\(["\\])', r"\1", escaped) or plain)
        at = match.end() + (match.end() == at or not match[0].endswith(separator))
    if size > 1 and _holds_rows(text, separator, len(cells)):
        last = first + size - 1
        problem = (
            f"a quote here and one in line {last} would make one cell of the rows between them. "
            'Write a cell that is a lone quote as """"'
        )
        raise BadRow(problem, first, last)
    return cells, size


def _words(line: str) -> list[str]:
    return list(filter(None, line.rstrip("\r\n").split(" ")))


@cache
def _cell(separator: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    end = r"(?: +|$)" if separator == " " else rf" *(?:{mark}|$)"
    # In this form the quotes are part of the text, as in `"Big" John` and `5" disk`.
    bare = rf'((?:"[^"{mark}\r\n]*"[^{mark}\r\n]|[^" {mark}\r\n])[^{mark}\r\n]*|)'
    return re.compile(rf" *+(?:{_DOUBLED}|{_ESCAPED}|{bare}){end}")


def _up_to_a_quote(lines: Iterator[str]) -> list[str]:
    """The further lines of an open cell, to the first that may close it. None if there is no such line."""
    found, size = [], 0
    while size <= MAX_LINE_BYTES and (line := next(lines, "")):
        found.append(line)
        size += len(line)
        if '"' in line.replace('""', ""):
            return found
    return []


def _holds_rows(record: str, separator: str, width: int) -> bool:
    """Whether most lines of a record of several look like rows of the same width, as prose does not."""
    first, *others = filter(str.strip, re.split("[\r\n]", record))
    mark = re.escape(separator)
    before = first.partition('"')[0]
    prose = "" if separator == "\t" or f"{separator} " in before else "(?! )"
    quoted = rf'(?<![^{mark}])"[^"]*"(?![^{mark}])'

    def is_row(line: str) -> bool:
        if re.match(r" *-?\d", first) and re.match(r" *[^\W\d]{4}", line):
            return False
        line = " ".join(line.split()) if separator == " " else line
        return len(re.findall(mark + prose, re.sub(quoted, "x", line))) + 1 == width

    return 2 * sum(map(is_row, others)) > len(others) and (len(others) > 1 or is_row(first))
