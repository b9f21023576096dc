"""Rows and cells that can be read, and still may not be data. Each check warns in its file's account."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.conversions import matches
from fedelm.tables.cells.times import DAY, YEAR, Times
from fedelm.tables.table import Fault

TERMS, ROUNDING = 8, 2e-4
"""A value that is the sum of so many others, to within this share unless all are whole, is no coincidence."""
COLUMNS_PER_SUM = 20
APART, DATES = 10 * YEAR, 16
"""A date that stands for none lies at least this far from so many others."""
_PADDED = r"^0\d|\.\d*[1-9]0+$"


def sums_in(cells: Cells, numbers: Array) -> Iterator[Fault]:
    """A value that adds up all those above or below it. A spreadsheet's rows lie in its first batch."""
    if cells.chunk.start or (numbers < 0).any():
        return
    positive = np.flatnonzero((numbers > 0) & np.isfinite(numbers))
    scaled = numbers[positive] / numbers[positive].max(initial=0)
    slack = ROUNDING if (numbers > np.floor(numbers)).any() else 1e-10
    for rows, values in (positive, scaled), (positive[::-1], scaled[::-1]):
        sums, peaks = (running(values)[TERMS - 1 : -1] for running in (np.cumsum, np.maximum.accumulate))
        totals = (np.abs(values[TERMS:] - sums) < slack * sums) & (sums > 3 * peaks)
        if totals.any():
            problem = (
                "this is the sum of other rows. If the row holds totals, remove it and any like it, or name "
                "their lines in --skip-rows."
            )
            yield cells.chunk.fault(int(rows[TERMS + totals.argmax()]), cells.name, problem)


def check_totals(sums: list[Fault], columns: int) -> None:
    """Among many columns of numbers, one may hold a sum by chance."""
    found = Counter((fault.table.name, fault.row) for fault in sums)
    for fault in sums:
        doubts = fault.table.account.doubts
        if "totals" not in doubts and COLUMNS_PER_SUM * found[fault.table.name, fault.row] >= columns:
            doubts["totals"] = f"{fault.place}: {fault.problem}"


def check_dates(cells: Cells, times: Times) -> None:
    """A date far from the others, such as 9999-12-31 or 1900-01-01, with which a database fills a gap."""
    doubts, subject = cells.chunk.table.account.doubts, f"far date in {cells.name}"
    dates = times.seconds[times.dated & ~np.isnan(times.seconds)]
    if subject in doubts or not len(dates) or np.ptp(dates) < APART:
        return
    first, last = dates.min(), dates.max()
    if len(others := dates[(dates > first) & (dates < last)]) < DATES:
        return
    for date, gap in (first, others.min() - first), (last, last - others.max()):
        new_year = min(date % YEAR, -date % YEAR) < 3 * DAY
        if gap > max(APART, 0 if new_year else np.ptp(others)):
            row = int((times.seconds == date).argmax())
            code = f"{cells.name}={cells.words.texts[cells.index[row]]}"
            problem = f"this date lies far from the others. If it stands for none, pass --missing {code!r}."
            doubts[subject] = f"{cells.chunk.fault(row, cells.name, problem).place}: {problem}"


def check_codes(cells: Cells) -> None:
    """Labels that differ only as 250.1 and 250.10 do, or 0123 and 123, and so become one."""
    words = cells.words
    padded = np.flatnonzero(matches(words.texts, _PADDED) & ~cells.absent & (not words.literal))
    twins = np.flatnonzero(np.isin(words.numbers, words.numbers[padded]))
    spelled: dict[float, str] = {}
    for number, text in zip(words.numbers[twins], words.texts.take(twins).to_pylist(), strict=True):
        if (other := spelled.setdefault(number, text)) != text:
            cells.chunk.table.account.doubts[f"codes in {cells.name}"] = (
                f"{cells.chunk.table.name}, column {cells.name!r}: {other!r} and {text!r} are equal as "
                "numbers, and so are one label. A --dictionary that calls it a string keeps them apart."
            )
            return
