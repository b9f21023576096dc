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

from fedelm.errors import require
from fedelm.tables.account import Account
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.doubts import Doubt
from fedelm.tables.limits import MAX_WORKBOOK_BYTES, batch_rows
from fedelm.tables.names import check_cells, check_width, find_column, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.archives import check_expansion
from fedelm.tables.readers.edits import skipped_lines
from fedelm.tables.readers.grid import data_rows, not_a_row, wrong_width
from fedelm.tables.readers.header import HEAD, Row, find_header
from fedelm.tables.readers.sheet_xml import inspect_ods, inspect_sheet
from fedelm.tables.table import Table


def read_excel(path: Path, name: str, options: FileOptions) -> Table:
    account = Account()
    sheet, merges = _load(path, name, options.sheet, account)
    check_width(sheet.width, name)
    check_cells(sheet.height, sheet.width, name)
    (top, left), skipped, mark = sheet.start or (0, 0), skipped_lines(options), options.decimal or "."
    rows = dict(enumerate(everything := sheet.to_python(), top + 1))
    account.skipped = {number for number in rows if any(number in span for span in skipped)}

    def texts(numbers: list[int]) -> list[list[str]]:
        return [_texts(cells, mark) for cells in zip(*map(rows.__getitem__, numbers), strict=True)]

    def filled(numbers: list[int], first: int = 0) -> list[int]:
        return [number for number in numbers if any(str(cell).strip() for cell in rows[number][first:])]

    kept = [number for number in rows if number not in account.skipped]
    numbers = filled(kept)[:HEAD]
    head = list(map(Row, numbers, map(list, zip(*texts(numbers), strict=True))))
    header = find_header(name, "row", head, options.header, account, quoted=False)
    # Only below the header, since a title that is merged across the table would pass for one.
    above, width = numbers[header.skip - 1] if header.skip else top, len(header.columns)
    for (first, start), (last, end) in (sheet.merged_cell_ranges or []) if merges else []:
        if first >= above:
            _spread(everything[first - top : last - top + 1], start - left, end - left + 1)
    data = [number for number in kept if number > above]
    for number in filled(data, width)[:1]:
        raise not_a_row(name, f"row {number}", f"{wrong_width(True, width)} Correct it")
    columns = [pa.array(cells, pa.string()) for cells in texts(data)[:width] or [[]] * width]
    cells, places = pa.record_batch(columns, names=header.columns), filled(data)
    # A dictionary's decimal mark is that of numbers stored as text.
    below = zip(header.columns, zip(*everything[above - top :], strict=True), strict=False)
    unmarked, size = [column for column, own in below if not _has_marked_text(own)], batch_rows(sheet.width)
    table = Table(
        name=name,
        columns=header.columns,
        read=lambda: (cells[start : start + size] for start in range(0, len(cells), size)),
        notation=Notation.declared(options.decimal),
        notations=dict.fromkeys(unmarked, Notation.declared(options.decimal)),
        typed_cells=True,
        locate=lambda index: f"row {places[index]}",
        preamble=header.preamble,
        account=account,
    )
    return data_rows(table)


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
            title = _choose_sheet(book, name, wanted, lambda title: sheet(title)[0].width, account)
            chosen, cell = sheet(title)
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
        found, names = find_column(wanted, book.sheet_names), listing(book.sheet_names)
        require(found is not None, f"{name} has no sheet {wanted!r}. Pass --sheet with one of {names}.")
        return str(found)
    worksheets = (sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet)
    visible = {sheet.name: sheet.visible == SheetVisibleEnum.Visible for sheet in worksheets}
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
