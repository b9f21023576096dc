"""Holding a table's cells to conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array, Mask
from fedelm.errors import InputError, require
from fedelm.tables.cells.column import time_of
from fedelm.tables.cells.times import DAY, Times
from fedelm.tables.cells.words import given
from fedelm.tables.conditions import Condition
from fedelm.tables.derived import cells_of
from fedelm.tables.options import ColumnOptions
from fedelm.tables.table import Chunk

_ORDERS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


@dataclass(frozen=True)
class Sieve:
    """Each condition names its column as the table spells it."""

    conditions: Sequence[Condition]
    options: ColumnOptions

    def __call__(self, chunk: Chunk) -> Chunk:
        return self.stages(chunk)[-1]

    def stages(self, chunk: Chunk) -> list[Chunk]:
        """The chunk, and what is left of it after each condition. An excluded row is not read again."""
        left = [chunk]
        for condition in self.conditions:
            chunk = chunk.keeping(self.meets(chunk, condition)) if len(chunk.batch) else chunk
            left.append(chunk)
        return left

    def meets(self, chunk: Chunk, condition: Condition) -> Mask:
        if condition.orders:
            return np.asarray(_ORDERS[condition.operator](beyond(chunk, condition, self.options), 0))
        cells = cells_of(chunk, condition.column, self.options)
        if not condition.values:
            return np.asarray(cells.present == (condition.operator == "!="))
        equal = cells.among(condition.values)[cells.index]
        for text in condition.values:
            if time := time_of(text):
                first, last = _span(text, time)
                seconds = cells.sure_moments().seconds
                equal |= (first <= seconds) & (seconds <= last)
        return np.asarray(cells.present & (equal == (condition.operator == "=")))


def beyond(chunk: Chunk, condition: Condition, options: ColumnOptions) -> Array:
    """How far each cell lies above the condition's number or time, or NaN if it is missing."""
    cells, (text,) = cells_of(chunk, condition.column, options), condition.values
    bound, where = given((text,)).numbers[0], f"`{condition}`"
    if np.isfinite(bound):
        if cells.temporal or np.isnan(values := cells.quantities()).all():
            require(
                np.isnan(cells.times().seconds).all(),
                f"{where} compares dates or times with a number: write the value like 2024-06-30.",
            )
            values = np.full(len(chunk.batch), np.nan)
        bound = float(np.float32(bound)) if cells.values.type == pa.float32() else bound
        wanted = "a number"
    elif time := time_of(text):
        moments, bound = cells.sure_moments(), _span(text, time)[condition.operator in (">", "<=")]
        values = np.where(moments.dated == time.dated[0], moments.seconds, np.nan)
        wanted = "a date" if time.dated[0] else "a time of day"
    else:
        raise InputError(
            f"{where} needs a number, or a date like 2024-06-30 that can be read in one way only. "
            "To choose labels, list them after = or !=."
        )
    if cells.plain is not values and (gaps := np.isnan(values)).any():
        problem = f"{where} needs {wanted}, and the cell is none. Correct it, or name it with --missing."
        cells.forbid(gaps & cells.present, problem)
    return np.asarray(values - bound)


def _span(text: str, time: Times) -> tuple[float, float]:
    """The first and the last instant that a time stands for. A date without an hour is its whole day."""
    first = float(time.seconds[0])
    whole = time.dated[0] and not first % DAY and ":" not in text
    return first, float(np.nextafter(first + DAY, first)) if whole else first
