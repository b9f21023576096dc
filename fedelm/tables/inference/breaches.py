"""The cells that break the dictionary."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Mask
from fedelm.tables.account import counted
from fedelm.tables.cells.column import Cells
from fedelm.tables.dictionary import NUMBER_TYPES, TIME_TYPES
from fedelm.tables.table import Fault


def _rules(cells: Cells) -> Iterator[tuple[str, Mask]]:
    """Each rule of the column's field, with the rows that break it."""
    field = cells.field
    if field.type == "any" and not (field.levels or field.required):
        return
    plain = cells.plain if field.type in NUMBER_TYPES else None
    present = cells.present if plain is None else ~np.isnan(plain)
    if field.required:
        yield "is missing, and the dictionary requires it", ~present
    if field.levels:
        yield "is none of the dictionary's levels", present & ~cells.among(field.levels)[cells.index]
        return
    if field.type in TIME_TYPES:
        times = cells.moments()
        values = np.where(times.dated | (field.type == "time"), times.seconds, np.nan)
    elif field.type in NUMBER_TYPES:
        values = cells.quantities(field.type == "duration")
    else:
        return
    wrong = present & ~np.isfinite(values)
    if field.type == "integer":
        wrong |= values > np.floor(values)
    if field.type == "boolean":
        wrong |= np.abs(values * (values - 1)) > 0
    yield f"is not of the dictionary's type `{field.type}`", wrong
    # A bound such as 0.1 must admit the same value in single precision.
    exact = np.float32 if cells.values.type == "float" else float
    if field.minimum is not None:
        below = np.less_equal if "minimum" in field.exclusive else np.less
        yield "is below the dictionary's minimum", below(values, exact(field.minimum))
    if field.maximum is not None:
        above = np.greater_equal if "maximum" in field.exclusive else np.greater
        yield "is above the dictionary's maximum", above(values, exact(field.maximum))


class Breaches:
    """Over one pass, the first cell that breaks each rule, and how many do."""

    def __init__(self) -> None:
        self._first: dict[tuple[str, str], Fault] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def add(self, cells: Cells) -> None:
        for problem, wrong in _rules(cells):
            if fault := cells.first(wrong, problem):
                self._counts[key := (cells.name, problem)] += int(wrong.sum())
                self._first.setdefault(key, fault)

    @property
    def columns(self) -> set[str]:
        return {column for column, _ in self._first}

    def listed(self) -> list[str]:
        """For the site's eyes."""
        return [
            f"{fault.place}: a cell {fault.problem} ({counted(self._counts[key], 'row')}). {fault.value}"
            for key, fault in self._first.items()
        ]

    def check(self) -> None:
        for fault in self._first.values():
            raise fault.discreet_error(
                f"a cell {fault.problem}. Correct the cell or the dictionary, replace it with --recode, or "
                "list it in missingValues. `fedelm serve-site DATA --dry-run --dictionary FILE` "
                "lists every breach."
            )
