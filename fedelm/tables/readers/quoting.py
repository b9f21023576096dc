"""Quotes in delimited text. DuckDB is handed only text that follows RFC 4180, and reads that strictly."""

import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.account import skipping
from fedelm.tables.cells.conversions import matches
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.readers.text import open_bytes

_BLOCK_BYTES = 2**20
_DOUBLED = r'"([^"]*(?:""[^"]*)*)"'
_ESCAPED = r'"([^"\\]*(?:\\.[^"\\]*)*)"'
"""As MySQL and R write a cell that holds a quote."""
_OPENS_WITH_NUMBER = re.compile(r" *-?\d")


def _regular_row(separator: str, prose: bool = False) -> str:
    """For both RE2 and `re`: a row in which a cell that opens with a quote is all in quotes.

    It takes one line, unless a cell is `prose`. That can hide no rows, since a space follows each separator
    in it, and none between the cells.
    """
    mark = rf"\x{ord(separator):02x}"
    plain = rf'(?:[^" {mark}\r\n\x00][^{mark}\r\n\x00]*)?'
    others = rf'"(?:[^"{mark}\x00]|""|{mark} )*"|{plain}' if prose else f" *{plain}"
    cell = rf'(?:"[^"\r\n\x00]*(?:""[^"\r\n\x00]*)*"|{others})'
    return f"{cell}(?:{mark}{cell})*"


def is_regular(path: Path, separator: str) -> bool:
    """Whether a file is UTF-8 in regular rows that all end alike, and so can be read where it lies."""
    line, row = _regular_row(separator), _regular_row(separator, prose=True)
    with open_bytes(path) as file:
        # DuckDB takes the first line end for that of all rows, so it must not lie within a cell.
        first = file.readline(MAX_LINE_BYTES).removeprefix(b"\xef\xbb\xbf")
        ending = r"\r\n" if first.endswith(b"\r\n") else r"\n"

        def consists(block: bytes, of: str) -> bool:
            try:
                text = pa.array([block], pa.binary()).cast(pa.string())
            except pa.ArrowInvalid:
                return False
            return bool(matches(text, rf"\A(?:{of}{ending})*{of}\z")[0])

        if not consists(first, line):
            return False
        while block := file.read(_BLOCK_BYTES) + file.readline(MAX_LINE_BYTES):
            if not consists(block, line) and not consists(block + _rest_of_cell(file, block), row):
                return False
    return True


def _rest_of_cell(file: BufferedIOBase, block: bytes) -> bytes:
    """The lines that close a quoted cell, if the block ends within one."""
    rest, quotes = bytearray(), block.count(b'"')
    while quotes % 2 and len(rest) < MAX_LINE_BYTES and (line := file.readline(MAX_LINE_BYTES)):
        rest += line
        quotes += line.count(b'"')
    return bytes(rest)


def regular_lines(lines: Iterator[str], separator: str, name: str, first: int = 1) -> Iterator[str]:
    """The rows with regular quotes, on the same lines as before. Quotes that would lose rows are an error."""
    regular, spaced = re.compile(f"{_regular_row(separator)}\n?"), separator == " "
    end = r"(?: +|$)" if spaced else rf" *(?:{re.escape(separator)}|$)"
    mark = re.escape(separator)
    # In the last form the quotes are part of the text, as in `"Big" John` and `5" disk`.
    bare = rf'((?:"[^"{mark}\n]*"[^{mark}\n]|[^" {mark}\n])[^{mark}\n]*|)'
    cell = re.compile(rf" *+(?:{_DOUBLED}|{_ESCAPED}|{bare}){end}")
    numbered = enumerate(lines, first)
    for number, line in numbered:
        if '"' not in line and spaced:
            yield " ".join(filter(None, line.rstrip("\n").split(" "))) + "\n"
        elif '"' not in line or (not spaced and regular.fullmatch(line)):
            yield line
        else:
            text, cells, at = line.rstrip("\n"), list[str](), 0
            while (
                not cells or at < len(text) or (not spaced and text.endswith(separator) and at == len(text))
            ):
                if match := cell.match(text, at):
                    doubled, escaped, plain = match.groups()
                    other = re.sub(r'\\(["\\])', r"\1", escaped) if escaped else plain or ""
                    cells.append(other.replace('"', '""') if doubled is None else doubled)
                    at = match.end() + (match.end() == at or not match[0].endswith(separator))
                elif not (more := _up_to_a_quote(numbered, text[at:])):
                    raise InputError(
                        f"{name}, line {number}: a quote opens a cell and is not closed properly. Close it, "
                        f"writing a quote inside a quoted cell twice, or pass {skipping(name, [number])}."
                    )
                else:
                    text += more
            if _holds_rows(text, separator, len(cells)):
                last = number + text.count("\n")
                raise InputError(
                    f"{name}, line {number}: a quote here and one in line {last} would make one cell of the "
                    'rows between them. Write a cell that is a lone quote as """", or pass '
                    f"{skipping(name, [number, last])}."
                )
            yield separator.join(f'"{text}"' for text in cells) + "\n"


def _up_to_a_quote(numbered: Iterator[tuple[int, str]], opened: str) -> str:
    """The further lines of an open cell, to the first that may close it. None if it cannot be closed."""
    if '"' in re.sub(r'""|\\"', "", opened.lstrip(" ")[1:]):
        return ""
    parts, size = [""], len(opened)
    for _, line in numbered:
        parts.append(line.rstrip("\n"))
        if (size := size + len(line)) > MAX_LINE_BYTES:
            break
        if '"' in line.replace('""', ""):
            return "\n".join(parts)
    return ""


def _holds_rows(record: str, separator: str, width: int) -> bool:
    """Whether most lines of a record of several look like rows of the same width, as prose does not."""
    first, *others = filter(str.strip, record.split("\n"))
    mark = re.escape(separator)
    before = first.partition('"')[0]
    prose = "" if separator == "\t" or f"{separator} " in before else "(?! )"
    quoted = rf'(?<![^{mark}])"[^"]*"(?![^{mark}])'

    def is_row(line: str) -> bool:
        if _OPENS_WITH_NUMBER.match(first) and re.match(r" *[^\W\d]{4}", line):
            return False
        line = " ".join(line.split()) if separator == " " else line
        return len(re.findall(mark + prose, re.sub(quoted, "x", line))) + 1 == width

    return 2 * sum(map(is_row, others)) > len(others) and (len(others) > 1 or is_row(first))
