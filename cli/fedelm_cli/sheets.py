"""Saving the cohort's table and the coefficients, as CSV or as a workbook."""

import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from fedelm.errors import InputError, require
from fedelm.formats.storage import replacing
from fedelm.model.findings import Cohort
from fedelm.model.network import Model
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import open_source
from fedelm_cli.findings import survival_tables, whole_table
from fedelm_cli.outputs import check_outputs
from fedelm_cli.predictions import Predictions
from fedelm_cli.terms import RATIOS
from fedelm_cli.text import printable
from fedelm_cli.writers import write_file

_FIRST = "Characteristic"
ONLY_LINEAR = "--table saves the coefficients of one regression: train with --layer linear."


def check_table(path: Path | None, inputs: Iterable[object]) -> None:
    """A slip such as `--table a.csv b.csv` must not replace a site's data, so only our tables give way."""
    if path:
        require(path.suffix.lower() in (".csv", ".tsv", ".xlsx"), "--table must end in .csv, .tsv or .xlsx.")
        check_outputs([path], inputs, tables=_is_ours(path))


def save_cohort(cohort: Cohort, path: Path) -> None:
    """One sheet has all the groups side by side, and another any survival curve."""
    listings = [whole_table(cohort), *survival_tables(cohort)]
    columns = (zip((_FIRST, *each.header[1:]), *each.rows, strict=True) for each in listings)
    sheets = (
        pa.table([cells for _, *cells in own], names=[name for name, *_ in own]) for own in map(list, columns)
    )
    _write(dict(zip(("Cohort", "Survival"), sheets, strict=False)), path)


def save_coefficients(model: Model, path: Path) -> None:
    """At full precision. A ratio's interval is beside that of its logarithm."""
    summary, ratio = model.summary, RATIOS.get(model.link, "").lower().replace(" ", "_")
    require(summary.coefficients, ONLY_LINEAR)
    rows = []
    for adjusted, terms in (True, summary.site_adjusted_coefficients), (False, summary.coefficients):
        for term in terms or ():
            logs = (
                {ratio: term.estimate, f"{ratio}_low": term.low, f"{ratio}_high": term.high} if ratio else {}
            )
            ratios = {name: None if x is None or x > 700 else math.exp(x) for name, x in logs.items()}
            rows.append(vars(term) | ratios | {"adjusted_for_site": adjusted or model.link == "hazard"})
    _write({"Coefficients": pa.Table.from_pylist(rows)}, path)


def _is_ours(path: Path) -> bool:
    for sheet in (None, "Cohort") if path.is_file() else ():
        with suppress(InputError):
            columns = open_source(path, FileOptions(sheet=sheet)).columns
            return _FIRST in columns or "adjusted_for_site" in columns
    return False


def _write(sheets: dict[str, pa.Table], path: Path) -> None:
    """A workbook takes them all, and a text file the first. No text of a user's becomes a formula."""
    if path.suffix.lower() != ".xlsx":
        first = next(iter(sheets.values()))
        write_file(Predictions(first.schema, iter(first.to_batches())), path)
        return
    from openpyxl import Workbook

    book = Workbook()
    book.remove(book.worksheets[0])
    for title, table in sheets.items():
        sheet = book.create_sheet(title)
        for row in table.column_names, *zip(*(column.to_pylist() for column in table.columns), strict=True):
            sheet.append([printable(cell) if isinstance(cell, str) else cell for cell in row])
        for column in sheet.columns:
            sheet.column_dimensions[column[0].column_letter].width = 2 + min(
                max(len(str(c.value)) for c in column), 40
            )
            for cell in column:
                cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    with replacing(path) as draft:
        book.save(draft)
