"""The cells that any run may sum within, and so those in which a lot is counted."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.federation.protocol.survival import ROUND
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema


@dataclass(frozen=True)
class Census:
    """Each class and level; for each number its gaps, its values in each class, its usual value and its
    others; and each band of time. They are numbered from 1, and the first are the held-out rows' classes.
    """

    schema: Schema
    classes: int
    usual: Array
    """For each of the `values`, the one that half its rows have, or NaN."""

    @classmethod
    def like(cls, blocks: Iterable[Rows], schema: Schema, classes: int) -> "Census":
        first = Rows.joined(schema)
        for rows in blocks:
            if len(first := Rows.joined(schema, [first, rows])) >= BLOCK_ROWS:
                break
        ordered = np.sort(values(first, schema), axis=0)
        filled = np.count_nonzero(~np.isnan(ordered), axis=0)
        median = ordered[filled // 2, np.arange(len(filled))] if len(ordered) else np.zeros(len(filled))
        usual = np.where(2 * np.sum(ordered == median, axis=0) >= filled, median, np.nan)
        return cls(schema, max(classes, 1), usual)

    @property
    def starts(self) -> Indices:
        """The first cell of each column of `cells`, and then the number of cells."""
        levels, numbers = [len(feature.levels) + 2 for feature in self.schema.categories], len(self.usual)
        times = [len(ROUND) + 1] * bool(self.schema.options.duration)
        return np.cumsum(
            [1, *[self.classes] * 2, *levels, *[self.classes + 1] * numbers, *[2] * numbers, *times]
        )

    def cells(self, rows: Rows, holdout: float = 0.0) -> Indices:
        """Those of each row, filled up with 0, which is none."""
        numbers = values(rows, self.schema)
        labels = rows.targets[:, :1] if _has_classes(self.schema) else np.zeros((len(rows), 1))
        gaps, held = np.isnan(numbers), np.where(rows.draw[:, None] < holdout, labels, np.nan)
        usual = np.where(gaps, np.nan, numbers == self.usual)
        times = [np.searchsorted(ROUND, rows.durations)[:, None]] * bool(self.schema.options.duration)
        places = np.hstack(
            [held, labels, rows.levels + 1, np.where(gaps, self.classes, labels), usual, *times]
        )
        return np.array(np.nan_to_num(places + self.starts[:-1]), np.intp)


def values(rows: Rows, schema: Schema) -> Array:
    """The numbers, then any targets that are no classes, and any durations."""
    durations = [rows.durations[:, None]] * bool(schema.options.duration)
    return np.hstack([rows.numbers, *[rows.targets] * (not _has_classes(schema)), *durations])


def _has_classes(schema: Schema) -> bool:
    return schema.task == "classification" and bool(schema.targets)
