"""What calamine does not tell about an .xlsx or .ods sheet, or tells only once it has spent the memory."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from fedelm.errors import require
from fedelm.tables.limits import MAX_SPARSITY, SMALL_SHEET_CELLS
from fedelm.tables.names import check_cells

_BLOCK_BYTES = 2**22
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_UNCALCULATED = re.compile(
    # A formula that gave an empty text has the type `str`.
    rb'<c (?![^>]*t="str")[^>]*?\br="(\w+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def inspect_sheet(archive: zipfile.ZipFile, sheet: str, name: str) -> str | None:
    """Refuse a sheet that spans too many cells. Returns the first cell whose formula has no stored value."""
    uncalculated, first, count, columns = None, 0, 0, set[bytes]()
    for block in _blocks(archive, sheet):
        if cells := _FILLED.findall(block):
            first, count = first or int(cells[0][1]), count + len(cells)
            columns.update(column for column, _ in cells)
            places = list(map(_place, columns))
            _check_span(int(cells[-1][1]) - first + 1, max(places) - min(places) + 1, count, sheet, name)
        if not uncalculated and b"<f" in block and (match := _UNCALCULATED.search(block)):
            uncalculated = match[1].decode()
    return uncalculated


def inspect_ods(archive: zipfile.ZipFile, name: str) -> None:
    """Refuse any sheet that spans too many cells, since calamine loads them all as it opens the file."""
    if "content.xml" not in archive.namelist():
        return
    row = height = width = count = 0
    with archive.open("content.xml") as file:
        for _, item in ElementTree.iterparse(file):
            if item.tag.endswith("}table-row"):
                column, rows = 0, _repeats(item, "rows")
                row += rows
                for cell in item:
                    column += (columns := _repeats(cell, "columns"))
                    if len(cell) or _attribute(cell, "value-type"):
                        height, width, count = row, max(width, column), count + rows * columns
                item.clear()
            elif item.tag.endswith("}table"):
                _check_span(height, width, count, _attribute(item, "name"), name)
                row = height = width = count = 0


def _repeats(item: ElementTree.Element, of: str) -> int:
    text = _attribute(item, f"number-{of}-repeated")[:18]
    return int(text) if text.isdecimal() else 1


def _attribute(item: ElementTree.Element, name: str) -> str:
    return next((value for key, value in item.items() if key.endswith(f"}}{name}")), "")


def _check_span(rows: int, columns: int, filled: int, sheet: str, name: str) -> None:
    limit = max(SMALL_SHEET_CELLS, MAX_SPARSITY * filled)
    require(
        rows * columns <= limit,
        f"{name}, sheet {sheet!r}, spans {rows:,} rows by {columns:,} columns, and the limit for so empty a "
        f"sheet is {limit:,} cells. Delete any stray cell far from the table, or save it as CSV.",
    )
    check_cells(rows, columns, name)


def _place(column: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(column)))


def _blocks(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """The sheet's XML in blocks that overlap by more than a cell."""
    parts = archive.namelist()
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(parts):
        return
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    keys = [key for item in sheets if item.get("name") == sheet for key in item.attrib.values()]
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    own = (link for link in links if link.get("Id") in keys and "sheet" in link.get("Type", ""))
    targets = [link.get("Target", "") for link in own]
    for part in (part for part in parts if any(f"/{part}" in (path, f"/xl/{path}") for path in targets)):
        with archive.open(part) as file:
            tail = b""
            while block := file.read(_BLOCK_BYTES):
                yield tail + block
                tail = block[-16_384:]
