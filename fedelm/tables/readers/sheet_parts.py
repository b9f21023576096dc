"""What calamine does not tell about a sheet of an .xlsx file, or tells only once it has spent the memory."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from fedelm.tables.names import check_cells

_BLOCK_BYTES = 2**22
_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_UNCALCULATED = re.compile(
    # A formula that gave an empty text has the type `str`.
    rb'<c (?![^>]*t="str")[^>]*?\br="(\w+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def inspect_sheet(archive: zipfile.ZipFile, sheet: str, name: str) -> str | None:
    """Refuse a sheet that spans too many cells. Returns the first cell whose formula has no stored value."""
    uncalculated, first, columns = None, 0, set[bytes]()
    for block in _blocks(archive, sheet):
        if cells := _FILLED.findall(block):
            first = first or int(cells[0][1])
            columns.update(column for column, _ in cells)
            places = list(map(_place, columns))
            check_cells(int(cells[-1][1]) - first + 1, max(places) - min(places) + 1, name)
        if not uncalculated and b"<f" in block and (match := _UNCALCULATED.search(block)):
            uncalculated = match[1].decode()
    return uncalculated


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
    targets = [
        link.get("Target", "") for link in links if link.get("Id") in keys and "sheet" in link.get("Type", "")
    ]
    for part in (part for part in parts if any(f"/{part}" in (path, f"/xl/{path}") for path in targets)):
        with archive.open(part) as file:
            tail = b""
            while block := file.read(_BLOCK_BYTES):
                yield tail + block
                tail = block[-16_384:]
