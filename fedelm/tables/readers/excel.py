"""Workbooks, through calamine. A sheet becomes a grid of text, since its columns may mix types."""

from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fedelm.errors import InputError, require
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import check_width, find_column, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.grid import find_layout, without_blank_rows
from fedelm.tables.table import Table


def read_excel(path: Path, name: str, options: FileOptions) -> Table:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet = book.get_sheet_by_name(_choose_sheet(book, name, options.sheet))
            check_width(sheet.width, name)
            rows = sheet.to_python()
    except CalamineError as error:
        raise OSError(str(error)) from None
    first = sheet.start[0] + 1 if sheet.start else 1
    mark = options.decimal or "."
    columns = [
        pa.array([_text(cell, mark) for cell in cells], pa.string()) for cells in zip(*rows, strict=True)
    ]
    grid = pa.record_batch(columns, names=[str(index) for index in range(len(columns))])
    filled = [number for number, row in enumerate(rows, first) if any(str(cell).strip() for cell in row)]
    layout = find_layout(name, without_blank_rows(grid), options.header, lambda index: f"row {filled[index]}")
    size = batch_rows(len(columns))
    return Table(
        name=name,
        columns=layout.columns,
        read=lambda: layout.data(grid[start : start + size] for start in range(0, len(grid), size)),
        notation=Notation.declared(options.decimal),
        locate=layout.locate,
    )


def _choose_sheet(book: CalamineWorkbook, name: str, wanted: str | None) -> str:
    if wanted is not None:
        if (found := find_column(wanted, book.sheet_names)) is None:
            raise InputError(
                f"{name} has no sheet {wanted!r}. Pass --sheet with one of {listing(book.sheet_names)}."
            )
        return found
    sheets = [
        sheet.name
        for sheet in book.sheets_metadata
        if (sheet.visible, sheet.typ) == (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    ]
    if len(sheets) > 1:
        # A sheet that is blank, or one column of notes, is not the table.
        sheets = [sheet for sheet in sheets if book.get_sheet_by_name(sheet).width > 1] or sheets
    require(sheets, f"{name} is empty. Export it again.")
    require(len(sheets) == 1, f"{name} has several sheets. Pass --sheet with one of {listing(sheets)}.")
    return sheets[0]


def _text(cell: object, mark: str) -> str:
    """Python writes the shortest text that reads back as the same float, so nothing is lost."""
    return repr(cell).removesuffix(".0").replace(".", mark) if isinstance(cell, float) else str(cell)
