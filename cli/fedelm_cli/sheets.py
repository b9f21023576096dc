"""Saving the cohort's table and the coefficients, as CSV or as a workbook."""

import math
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.formats.storage import replacing
from fedelm.model.findings import Cohort
from fedelm.model.network import Model
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import open_source
from fedelm_cli.findings import survival_table, whole_table
from fedelm_cli.terms import RATIOS
from fedelm_cli.text import printable
from fedelm_cli.writers import write_file

_FIRST = "Characteristic"
ONLY_LINEAR = "--table saves the coefficients of one regression: train with --layer linear."


def save_table(found: Cohort | Model, path: Path) -> None:
    """A workbook takes all the sheets, and a text file the first."""
    sheets = {"Coefficients": _coefficients(found)} if isinstance(found, Model) else _cohort(found)
    if path.suffix.lower() == ".xlsx":
        _write_workbook(sheets, path)
    else:
        first = next(iter(sheets.values()))
        write_file(first.schema, iter(first.to_batches()), path)


def _cohort(cohort: Cohort) -> dict[str, pa.Table]:
    """One sheet has all the groups side by side, and another any survival curve."""
    listings = {"Cohort": whole_table(cohort), "Survival": survival_table(cohort)}
    return {
        name: pa.table(list(zip(*each.rows, strict=True)), names=[_FIRST, *each.header[1:]])
        for name, each in listings.items()
        if each
    }


def _coefficients(model: Model) -> pa.Table:
    """At full precision. A ratio's interval is beside that of its logarithm."""
    summary, ratio = model.summary, RATIOS.get(model.link, "").lower().replace(" ", "_")
    require(summary.coefficients, ONLY_LINEAR)
    rows = []
    for adjusted, terms in (True, summary.site_adjusted_coefficients), (False, summary.coefficients):
        for term in terms or ():
            ends = {"": term.estimate, "_low": term.low, "_high": term.high} if ratio else {}
            ratios = {ratio + end: None if x is None or x > 700 else math.exp(x) for end, x in ends.items()}
            rows.append(vars(term) | ratios | {"adjusted_for_site": adjusted or model.link == "hazard"})
    return pa.Table.from_pylist(rows)


def is_ours(path: Path) -> bool:
    for sheet in (None, "Cohort") if path.is_file() else ():
        with suppress(InputError):
            columns = open_source(path, FileOptions(sheet=sheet)).columns
            return _FIRST in columns or "adjusted_for_site" in columns
    return False


def _write_workbook(sheets: dict[str, pa.Table], path: Path) -> None:
    """No text of a user's becomes a formula."""
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.worksheets[0])
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True):
            sheet.append([printable(cell) if isinstance(cell, str) else cell for cell in row])
        for column in sheet.columns:
            widest = max(len(str(cell.value)) for cell in column)
            sheet.column_dimensions[column[0].column_letter].width = 2 + min(widest, 40)
            for cell in column:
                cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    with replacing(path) as draft:
        book.save(draft)
