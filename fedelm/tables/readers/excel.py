"""Workbooks, through calamine. A sheet becomes a grid of text, since its columns may mix types."""

import re
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fedelm.errors import InputError, require
from fedelm.tables.account import Account
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.doubts import Doubt
from fedelm.tables.limits import MAX_WORKBOOK_BYTES, batch_rows
from fedelm.tables.names import check_cells, check_width, find_column, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.archives import check_expansion
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.grid import Places, without_blank_rows
from fedelm.tables.readers.header import HEAD, find_layout
from fedelm.tables.readers.sheet_xml import inspect_ods, inspect_sheet
from fedelm.tables.table import Table


def read_excel(path: Path, name: str, options: FileOptions) -> Table:
    account = Account()
    sheet, merges = _load(path, name, options.sheet, account)
    check_width(sheet.width, name)
    check_cells(sheet.height, sheet.width, name)
    rows, (top, left), skipped = sheet.to_python(), sheet.start or (0, 0), skipped_lines(options)
    numbers = range(top + 1, top + 1 + len(rows))
    account.skipped = {number for number in numbers if any(number in span for span in skipped)}
    kept = [number for number in numbers if number not in account.skipped]

    def grid(numbers: list[int]) -> pa.RecordBatch:
        columns = zip(*(rows[number - top - 1] for number in numbers), strict=True)
        texts = [_texts(cells, options.decimal or ".") for cells in columns]
        return pa.record_batch({str(at): pa.array(cells, pa.string()) for at, cells in enumerate(texts)})

    def filled_rows() -> list[int]:
        return [number for number in kept if any(str(cell).strip() for cell in rows[number - top - 1])]

    filled = filled_rows()
    places = Places(name, "row", lambda index: filled[index], account)
    layout = find_layout(places, without_blank_rows(grid(filled[:HEAD])), options.header)
    # Only below the header, since a title that is merged across the table would pass for one.
    header = filled[layout.skip - 1] if layout.skip else 0
    ranges = sheet.merged_cell_ranges if merges else []
    if merged := [corners for corners in ranges if corners[0][0] >= max(header, top)]:
        for (first, start), (last, end) in merged:
            _spread(rows[first - top : last - top + 1], start - left, end - left + 1)
        filled = filled_rows()
    cells, size = grid(kept), batch_rows(sheet.width)
    # A dictionary's decimal mark is that of numbers stored as text.
    below = zip(layout.columns, zip(*rows[max(header - top, 0) :], strict=True), strict=False)
    unmarked = [column for column, own in below if not _has_marked_text(own)]
    return Table(
        name=name,
        columns=layout.columns,
        read=lambda: layout.data(cells[start : start + size] for start in range(0, len(cells), size)),
        notation=Notation.declared(options.decimal),
        notations=dict.fromkeys(unmarked, Notation.declared(options.decimal)),
        typed_cells=True,
        locate=layout.locate,
        preamble=layout.preamble,
        account=account,
    )


def _spread(rows: list[list[Any]], start: int, stop: int) -> None:
    """Give every cell of a merged range the value that only the first one stores."""
    if rows and 0 <= start < len(rows[0]):
        for row in rows:
            row[start:stop] = [rows[0][start]] * len(row[start:stop])


def _load(path: Path, name: str, wanted: str | None, account: Account) -> tuple[CalamineSheet, bool]:
    """With whether its merged cells are known, which those of an .ods file are not."""

    @cache
    def sheet(title: str) -> tuple[CalamineSheet, str | None]:
        uncalculated = inspect_sheet(archive, title, name) if archive else None
        return book.get_sheet_by_name(title, load_merged_cells=merges), uncalculated

    try:
        with ExitStack() as stack:
            if archive := stack.enter_context(zipfile.ZipFile(path)) if zipfile.is_zipfile(path) else None:
                check_expansion(archive, path, name, MAX_WORKBOOK_BYTES)
                inspect_ods(archive, name)
            merges = not (archive and "content.xml" in archive.namelist())
            book = stack.enter_context(CalamineWorkbook.from_filelike(stack.enter_context(path.open("rb"))))
            chosen, cell = sheet(
                _choose_sheet(book, name, wanted, lambda title: sheet(title)[0].width, account)
            )
    except (CalamineError, SyntaxError) as error:
        raise OSError(str(error)) from None
    if cell:
        account.doubts["formulas"] = Doubt(
            name,
            f"{name} has formulas with no stored value, the first in cell {cell}, which would be read as "
            "missing. Open the workbook in a spreadsheet program and save it, so that they are calculated.",
        )
    return chosen, merges


def _choose_sheet(
    book: CalamineWorkbook, name: str, wanted: str | None, width: Callable[[str], int], account: Account
) -> str:
    if wanted is not None:
        if (found := find_column(wanted, book.sheet_names)) is None:
            raise InputError(
                f"{name} has no sheet {wanted!r}. Pass --sheet with one of {listing(book.sheet_names)}."
            )
        return found
    visible = {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }
    sheets = [sheet for sheet in visible if visible[sheet]]
    if len(sheets) > 1:
        # A sheet that is blank, or one column of notes, is not the table.
        sheets = [sheet for sheet in sheets if width(sheet) > 1] or sheets
    require(sheets, f"{name} is empty. Export it again.")
    require(len(sheets) == 1, f"{name} has several sheets. Pass --sheet with one of {listing(sheets)}.")
    account.sheets = [
        sheet for sheet in visible if sheet not in sheets and (not visible[sheet] or width(sheet))
    ]
    return sheets[0]


def _has_marked_text(cells: Iterable[object]) -> bool:
    return any(isinstance(cell, str) and re.fullmatch(r"\W*\d+([.,]\d+)+\W*", cell) for cell in cells)


def _texts(cells: Sequence[object], mark: str) -> list[str]:
    """Python writes the shortest text that reads back as the same float, so nothing is lost.

    Beside numbers that are stored as text, 1.234 becomes 1.2340, which no notation takes for thousands.
    """
    padded = mark == "." and _has_marked_text(cells)

    def text(number: float) -> str:
        written = repr(number).removesuffix(".0")
        return written.replace(".", mark) + "0" * (padded and written[-4:-3] == "." and "e" not in written)

    return [text(cell) if isinstance(cell, float) else str(cell) for cell in cells]
