"""What can be read in one site's table, and still may not be data. A plain text is a notice of no harm."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array
from fedelm.tables.account import skipping
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.conversions import matches
from fedelm.tables.cells.times import DAY, MONTH, YEAR
from fedelm.tables.cells.words import Words, given
from fedelm.tables.description import Column
from fedelm.tables.doubts import Doubt
from fedelm.tables.hashing import RUN, row_hashes
from fedelm.tables.hints import MARK
from fedelm.tables.inference.tally import FEW, MEASURE, SCATTERED, Tally
from fedelm.tables.names import canonical
from fedelm.tables.table import Chunk, Fault

TERMS, ROUNDING = 8, 2e-4
"""A value that is the sum of so many others, to within this share unless all are whole, is no coincidence."""
COLUMNS_PER_SUM = 20
APART, DATES = 10 * YEAR, 16
"""A date that stands for none lies at least this far from so many others."""
_PADDED = r"^0\d|\.\d*[1-9]0+$"
_DATE_LIKE = rf"(^|\D)(19|20)\d\d\D+\d|\d\D+(19|20)\d\d($|\D)|\d:\d\d|^{MONTH}\W\d"
_FIGURES = r"^[^\pL\pN]{0,2}\pN{1,3}([.,]\pN+)?([^\pL\pN]{1,3}\pN{1,3}([.,]\pN+)?){0,2}[^\pL\pN]?$"
"""Such as `'54`, `120/80`, `38+2` and `5 1/2`."""


class CellChecks:
    """For one pass. Each doubt goes into its file's account."""

    def __init__(self) -> None:
        self._sums, self._openings = list[Fault](), dict[bytes, str]()

    def add(self, tally: Tally, cells: Cells, numbers: Array | None) -> None:
        if numbers is not None:
            if tally.times:
                _check_dates(cells)
            _check_labelled(cells, numbers)
            self._sums += _sums_in(cells, numbers)
        if tally.words and tally.supported and not (tally.crowded or tally.id_name):
            _check_codes(cells)

    def check_copy(self, chunk: Chunk) -> None:
        """A file that begins as another did."""
        table = chunk.table
        if chunk.start or 2 * len(set(hashes := row_hashes(chunk.batch[:RUN]))) < RUN:
            return
        if (other := self._openings.setdefault(hashes.tobytes(), table.name)) != table.name:
            table.account.doubts["copy"] = Doubt(
                table.name,
                f"{table.name} begins with the same rows as {other}. If it is a copy or a later export, "
                "those rows count twice: move one of the two out.",
            )

    def check_totals(self, columns: int) -> None:
        """A sum may be chance in one column among many, or among round numbers in mid-table."""
        found = Counter((fault.table.name, fault.row) for fault in self._sums)
        for fault in self._sums:
            account, count = fault.table.account, found[fault.table.name, fault.row]
            digits = len(re.sub(r"\D", "", str(fault.cell[0])).strip("0"))
            sure = digits > 2 or count > columns / 2 > 0.5 or fault.row in (0, account.rows - 1)
            if "totals" not in account.doubts and sure and COLUMNS_PER_SUM * count >= columns:
                line = fault.table.locate(fault.row).split()[-1]
                lined = fault.table.dialect or fault.table.typed_cells
                remedy = f"pass {skipping(fault.table.name, [int(line)])}" if lined else "remove it"
                text = f"{fault.place}: this is the sum of other rows. If the row holds totals, {remedy}."
                account.doubts["totals"] = Doubt(fault.column, text)


def _sums_in(cells: Cells, numbers: Array) -> Iterator[Fault]:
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


def _check_dates(cells: Cells) -> None:
    """A date far from the others, such as 9999-12-31 or 1900-01-01, with which a database fills a gap."""
    doubts, subject, times = cells.chunk.table.account.doubts, f"far date in {cells.name}", cells.times()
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


def _check_labelled(cells: Cells, numbers: Array) -> None:
    """A number to which a statistics package gives a label such as `refused`."""
    name = cells.name
    for code, label in cells.chunk.table.value_labels.get(canonical(name), {}).items():
        if cells.numeric and MARK.fullmatch(label.lower()) and (numbers == float(code)).any():
            problem = f"a number's label says that it is no value. Pass --missing '{name}=VALUE'."
            cells.doubt(code, problem, f"To empty {label!r}: --missing '{name}={code}'.")


def _check_codes(cells: Cells) -> None:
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


def about_feature(tally: Tally, column: Column, in_order: bool) -> Iterator[Doubt | str]:
    """`in_order` says whether the rows are sorted by their class."""
    name = tally.name
    if column.kind == "category" and not tally.field.levels and tally.exceeds:
        yield Doubt(
            name,
            f"Column {name!r} has more levels than the site's rule `max_levels` lets it name, so the model "
            f"would lose them. Raise the rule, list them in a --dictionary, or pass --ignore {name!r}.",
        )
    if tally.role != "feature" or tally.declared or tally.field.type != "any" or tally.field.levels:
        return
    if column.kind == "number" and not column.counter and not tally.in_memory:
        if tally.serial and (tally.date_name or tally.numbers > FEW):
            problem = f"Column {name!r} seems to hold a spreadsheet's dates as numbers."
            yield Doubt(name, f"{problem} Format it as dates there, and save it again.")
        elif in_order and tally.consecutive and FEW < tally.numbers == tally.rows:
            problem = "counts the rows, which are sorted by their class, and so gives the class away"
            yield Doubt(name, f"Column {name!r} {problem}. Pass --ignore {name!r}.")
    if column.kind == "time" and not column.date and tally.small_hours and not tally.evening:
        yield Doubt(
            name,
            f"Column {name!r} would be read as times of day, though its cells may be lengths of time or "
            "ratios. Give its type in a --dictionary: time, duration or string.",
        )
    if column.kind in ("category", "identifier", "text") and not (tally.id_name or tally.of_codes):
        yield from _about_words(tally, lost=column.kind != "category")


def _about_words(tally: Tally, lost: bool) -> Iterator[Doubt | str]:
    name, words, half = tally.name, given(tuple(tally.keys)), len(tally.keys) / 2
    numbers = np.isfinite(words.numbers)
    readings = numbers | matches(words.lower, MEASURE)
    if matches(words.lower, _DATE_LIKE).sum() > half > SCATTERED / 2:
        text = f"Column {name!r} seems to hold times in a form that is not known."
        text += " Give its --dictionary format."
        yield Doubt(name, text) if lost else text
    elif lost and not tally.counter_name and SCATTERED < half < _figures(words):
        yield Doubt(
            name,
            f"Column {name!r} seems to hold quantities in a form that is not known, and would be left out. "
            f"Write one plain number in each cell, or pass --ignore {name!r}.",
        )
    elif len(tally.keys) == 1 < len(tally.spellings):
        text = f"Column {name!r} has one level, since its spellings are read alike."
        remedy = "If they differ, list them as its levels in a --dictionary."
        yield Doubt(name, f"{text} {remedy}") if len(tally.spellings) > 2 else text
    elif tally.numbers and numbers.sum() > FEW / 2 and (~readings).sum() <= min(FEW, half):
        others = (text for text in tally.levels(every=True) if np.isnan(given((text,)).numbers[0]))
        flags = [f"--missing {f'{name}={text}'!r}" for text in others]
        yield Doubt(
            name,
            f"Column {name!r} holds readings beside a few words, and so would be read as labels. Pass "
            f"--missing '{name}=WORD' for each word that stands for no value, or --categorical {name!r}.",
            f"To empty the words of {name!r}: {' '.join(flags[:FEW])}.",
        )
    elif not lost and (numbers.sum() >= SCATTERED or readings.sum() > 2 * SCATTERED):
        yield f"Column {name!r} mixes numbers with words, so it is read as labels."


def _figures(words: Words) -> int:
    """Its pattern takes milliseconds to compile, so ask last."""
    return int(np.sum(matches(words.lower, _FIGURES) & ~np.isfinite(words.numbers)))


def about_classes(tally: Tally) -> Iterator[Doubt]:
    codes = [text for _, text in tally.spellings if re.fullmatch("[A-Z]{2}", text)]
    if tally.not_available and codes and not tally.field.levels:
        yield Doubt(
            tally.name,
            f"The target {tally.name!r} holds codes of two letters, yet NA would be read as missing. If it "
            "is a class, list the classes in a --dictionary.",
        )
