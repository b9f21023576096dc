"""Rows arrive in lots: which new rows may join a site's totals together.

The difference of a total from before and one from after covers just the new rows. So in each cell that a run
sums over, they must come from nobody or from `FEWEST` people. The rows of a thinner cell wait for more.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.federation.site.people import People
from fedelm.model.findings import FEWEST
from fedelm.tables.account import counted
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema


@dataclass(frozen=True)
class Census:
    """The cells of all rows, and again of the training rows: each class, each level, and for each number its
    gaps, its values in each class, its usual value and its others. Held-out rows are only scored, by class.
    """

    schema: Schema
    holdout: float
    classes: int
    usual: Array
    """For each number, the value that half its rows have, or NaN."""

    @classmethod
    def like(cls, blocks: Iterable[Rows], schema: Schema, holdout: float, classes: int) -> "Census":
        first = Rows.joined(schema)
        for rows in blocks:
            if len(first := Rows.joined(schema, [first, rows])) >= BLOCK_ROWS:
                break
        values = np.sort(_values(first, schema), axis=0)
        filled = np.count_nonzero(~np.isnan(values), axis=0)
        median = values[filled // 2, np.arange(len(filled))] if len(values) else np.zeros(len(filled))
        usual = np.where(2 * np.sum(values == median, axis=0) >= filled, median, np.nan)
        return cls(schema, holdout, max(classes, 1), usual)

    def cells(self, rows: Rows) -> Indices:
        """The numbers of each row's cells, filled up with 0, which is none."""
        values, held = _values(rows, self.schema), rows.draw < self.holdout
        labels = rows.targets[:, :1] if _has_classes(self.schema) else np.zeros((len(rows), 1))
        gaps, starts = np.isnan(values), np.cumsum([1, *self._sizes])
        places = [labels, labels, rows.levels + 1, np.where(gaps, self.classes, labels), values == self.usual]
        whole = np.hstack(places).astype(np.intp) + starts[:-1]
        whole[:, whole.shape[1] - len(self.usual) :] *= ~gaps
        whole[:, 0] *= held
        return np.hstack([whole, np.where(held[:, None] | (whole == 0), 0, whole + starts[-1] - 1)])

    @property
    def size(self) -> int:
        return 1 + 2 * sum(self._sizes)

    @property
    def _sizes(self) -> list[int]:
        levels = [len(feature.levels) + 2 for feature in self.schema.categories]
        return [self.classes] * 2 + levels + [self.classes + 1] * len(self.usual) + [2] * len(self.usual)


def ready(
    blocks: Callable[[], Iterable[Rows]], new: Mask, schema: Schema, holdout: float, classes: int, least: int
) -> Mask:
    """Of the `new` rows, those that make a lot. Training and the holdout each get none, or `least`.

    A row that waits leaves its other cells thinner, so this repeats until no cell is thin.
    """
    while new.any():
        census = Census.like(chosen(blocks(), new), schema, holdout, classes)
        people = People(census.size)
        for rows in chosen(blocks(), new):
            people.add(census.cells(rows), rows.person[:, None])
        thin = (people.counts > 0) & (people.counts < min(least, FEWEST))
        thin[0] = False
        judged = [
            (thin[census.cells(rows)].any(axis=1), rows.draw < holdout) for rows in chosen(blocks(), new)
        ]
        waits, held = map(np.concatenate, zip(*judged, strict=True))
        waits |= np.where(held, held.sum(), (~held).sum()) < least
        if not waits.any():
            break
        new = new.copy()
        new[new] = ~waits
    return new


def why_waiting(rows: int, least: int) -> str:
    return (
        f"Holding back {counted(rows, 'new row')}. Rows join the totals {least:,} or more at a time, and "
        f"only with {min(least, FEWEST)} people in each class, level and kind of value that they change."
    )


def chosen(blocks: Iterable[Rows], which: Mask) -> Iterator[Rows]:
    """`which` runs over all the blocks' rows."""
    start = 0
    for rows in blocks:
        if (part := which[start : start + len(rows)]).any():
            yield rows[part]
        start += len(rows)


def _has_classes(schema: Schema) -> bool:
    return schema.task == "classification" and bool(schema.targets)


def _values(rows: Rows, schema: Schema) -> Array:
    return rows.numbers if _has_classes(schema) else np.hstack([rows.numbers, rows.targets])
