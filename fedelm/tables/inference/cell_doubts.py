"""Rows and cells that can be read, and still may not be data. A doubt goes into its file's account."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array
from fedelm.tables.account import skipping
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.conversions import matches
from fedelm.tables.cells.times import DAY, YEAR, Times
from fedelm.tables.doubts import Doubt
from fedelm.tables.hints import MARK
from fedelm.tables.names import canonical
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
            yield cells.chunk.fault(int(rows[TERMS + totals.argmax()]), cells.name, "")


def check_totals(sums: list[Fault], columns: int) -> None:
    """A sum may be chance in one column among many, or among round numbers in mid-table."""
    found = Counter((fault.table.name, fault.row) for fault in sums)
    for fault in sums:
        account, count = fault.table.account, found[fault.table.name, fault.row]
        digits = len(re.sub(r"\D", "", str(fault.cell[0])).strip("0"))
        sure = digits > 2 or count > columns / 2 > 0.5 or fault.row in (0, account.rows - 1)
        if "totals" not in account.doubts and sure and COLUMNS_PER_SUM * count >= columns:
            line = fault.table.locate(fault.row).split()[-1]
            lined = fault.table.dialect or fault.table.typed_cells
            remedy = f"pass {skipping(fault.table.name, [int(line)])}" if lined else "remove it"
            text = f"{fault.place}: this is the sum of other rows. If the row holds totals, {remedy}."
            account.doubts["totals"] = Doubt(fault.column, text)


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
        epoch = (year := round(1970 + date / YEAR)) <= 1901 or year == 1970 or year >= 2099
        if gap > max(APART, 0 if epoch and min(date % YEAR, -date % YEAR) < 3 * DAY else np.ptp(others)):
            row, name = int((times.seconds == date).argmax()), cells.name
            doubts[subject] = Doubt(
                name,
                f"{cells.chunk.fault(row, name, '').place}: this date lies far from the others. If it stands "
                f"for none, pass --missing '{name}=DATE'.",
                f"To empty that date: --missing {f'{name}={cells.words.texts[cells.index[row]]}'!r}.",
            )


def check_labelled(cells: Cells, numbers: Array) -> None:
    """A number to which a statistics package gives a label such as `refused`."""
    name = cells.name
    for code, label in cells.chunk.table.value_labels.get(canonical(name), {}).items():
        if cells.numeric and MARK.fullmatch(label.lower()) and (numbers == float(code)).any():
            problem = f"a number's label says that it is no value. Pass --missing '{name}=VALUE'."
            cells.doubt(code, problem, f"To empty {label!r}: --missing '{name}={code}'.")


def check_codes(cells: Cells) -> None:
    """Labels that differ only as 250.1 and 250.10 do, or 0123 and 123, and so become one."""
    words = cells.words
    padded = np.flatnonzero(matches(words.texts, _PADDED) & ~cells.absent & (not words.literal))
    twins = np.flatnonzero(np.isin(words.numbers, words.numbers[padded]))
    spelled: dict[float, str] = {}
    for number, text in zip(words.numbers[twins], words.texts.take(twins).to_pylist(), strict=True):
        if (other := spelled.setdefault(number, text)) != text:
            problem = "two labels are equal as numbers, and would be one."
            problem += " A --dictionary that calls it a string keeps them apart."
            cells.doubt("codes", problem, f"Those of {cells.name!r} are {other!r} and {text!r}.")
            return
