"""The lines of a text file, gzipped or not, in the encoding that the user names."""

import codecs
import csv
import gzip
import io
import re
from collections.abc import Generator, Iterator
from itertools import chain
from pathlib import Path

from fedelm.errors import InputError
from fedelm.tables.limits import MAX_LINE_BYTES
from fedelm.tables.readers.formats import is_gzipped

WRONG_ENCODING = "the text is not {}. Name its encoding, as in --encoding cp1252 or --encoding utf-16."
_UNDECODED = re.compile("[\udc80-\udcff]")


def is_utf8(encoding: str) -> bool:
    try:
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None


def open_bytes(path: Path) -> io.BufferedReader | gzip.GzipFile:
    return gzip.open(path) if is_gzipped(path) else path.open("rb")


def open_text(path: Path, encoding: str, errors: str, newline: str | None = None) -> io.TextIOWrapper:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # For whoever splits its lines.
    return io.TextIOWrapper(open_bytes(path), "utf-8-sig" if is_utf8(encoding) else encoding, errors, newline)


def raw_lines(path: Path, encoding: str, newline: str | None = "") -> Iterator[str]:
    """Bad bytes are escaped and left to `fault_of`, because a decoder's own error does not know the line."""

    def blocks() -> Iterator[io.StringIO]:
        with open_text(path, encoding, "surrogateescape", newline) as file:
            while text := file.read(2**15):
                yield io.StringIO(text + file.readline(MAX_LINE_BYTES + 1), newline="")

    return chain.from_iterable(blocks())


def fault_of(line: str, encoding: str) -> str | None:
    if "\0" in line:
        return (
            f"there is a NUL character, so this is not plain {encoding} text. "
            "Remove it, or name the encoding, as in --encoding utf-16."
        )
    if not line.isascii() and _UNDECODED.search(line):
        return WRONG_ENCODING.format(encoding)
    if len(line) > MAX_LINE_BYTES:
        return f"the line is over the limit of {MAX_LINE_BYTES:,} bytes. Shorten it, or export fewer columns."
    return None


def checked_lines(path: Path, name: str, encoding: str) -> Generator[str, None, None]:
    """Each line, ending in a line feed however it ended. One that is too long or not text is an error."""
    for number, line in enumerate(raw_lines(path, encoding, None), 1):
        if fault := fault_of(line, encoding):
            raise InputError(f"{name}, line {number}: {fault}")
        yield line
