"""Telling a wild value from a shift in level. One wild value would outweigh all other rows, for good.

A value is wild if it lies far beyond all that the site has taken. It is alone, where a shift goes on: once
many of the latest rows lie out there, the bounds move, and those rows are taken after all.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import require
from fedelm.features.drift import WILD
from fedelm.features.encoding import CONSTANT, possible_inputs
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.site.row_pass import loss_of
from fedelm.tables.hashing import Tokens
from fedelm.tables.schema import Rows, Schema

SHIFT_ROWS, SHIFT_SPAN = 10, 40
"""So many wild values of one column, among so many consecutive rows, are a shift."""
SHIFT_VALUES = 3
"""A target with fewer distinct values among them has not shifted: its instrument repeats a code."""


@dataclass(frozen=True)
class Screened:
    taken: Rows
    wild: dict[int, str]
    """For each row that is not taken, the column at fault."""
    restored: list[int]
    """The hashes of earlier wild rows that are now taken."""
    shifted: list[str]


@dataclass(frozen=True)
class Bounds:
    extent: Array
    """The lowest and the highest value so far, of each number and then each target. Infinite if unwatched."""
    counts: bool
    """Whether the targets are counts."""
    exposure: int | None
    doubted: Rows
    ages: Indices
    hashes: bytes
    """The wild rows that a shift could still bring back, with how many rows have come since each."""

    @classmethod
    def first(cls, schema: Schema, ranges: Array, setup: Prepare | None) -> "Bounds":
        """An input is watched only where the layer passes its size on."""
        numbers = [place for place, item in enumerate(possible_inputs(schema)) if item.role == "number"]
        low, high = extent = np.hstack([ranges[:, numbers], ranges[:, -len(schema.targets) :]])
        open_ended = bool(setup and setup.layer.warp is None and setup.layer.activation in ("linear", "relu"))
        watched = np.array([open_ended] * len(numbers) + [schema.task == "regression"] * len(schema.targets))
        watched &= high - low > 100 * CONSTANT * np.abs(high)
        return cls(
            extent=np.where(watched, extent, [[-np.inf], [np.inf]]),
            counts=bool(setup and loss_of(setup).link == "log"),
            exposure=setup.encoding.exposure if setup else None,
            doubted=Rows.joined(schema),
            ages=np.empty(0, np.intp),
            hashes=b"",
        )

    def check(self, rows: Rows) -> None:
        """Refuse what the loss cannot take."""
        require(not (self.counts and (rows.targets < 0).any()), "the target is a count, and is negative.")
        require(
            self.exposure is None or (rows.numbers[:, self.exposure] > 0).all(),
            "the exposure is missing, zero or negative.",
        )

    def around(self, rows: Rows) -> "Bounds":
        values = np.vstack([self.extent, _values(rows)])
        return replace(self, extent=np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)]))

    def screen(self, new: Rows, hashes: Tokens, schema: Schema) -> tuple["Bounds", Screened]:
        old, names = len(self.doubted), (*schema.numbers, *schema.targets)
        rows = Rows.joined(schema, [self.doubted, new])
        ages = np.append(self.ages + len(new), np.arange(len(new))[::-1])
        hashes = np.append(np.frombuffer(self.hashes, "<u8"), hashes).astype("<u8")
        values, extent, shifted = _values(rows), self.extent.copy(), []
        for column in np.flatnonzero(_wild(values, extent).sum(axis=0) >= SHIFT_ROWS):
            distinct = SHIFT_VALUES if column >= len(schema.numbers) else 1
            while level := _shift(values[:, column], extent[:, column], ages, distinct):
                extent[:, column] = min(extent[0, column], *level), max(extent[1, column], *level)
                shifted.append(names[column])
        wild = _wild(values, extent)
        out = np.asarray(wild.any(axis=1))
        doubted = out & (ages < SHIFT_SPAN)
        bounds = replace(
            self, extent=extent, doubted=rows[doubted], ages=ages[doubted], hashes=hashes[doubted].tobytes()
        )
        columns = {int(row): names[wild[old + row].argmax()] for row in np.flatnonzero(out[old:])}
        restored = hashes[:old][~out[:old]].tolist()
        return bounds.around(rows[~out]), Screened(rows[~out], columns, restored, shifted)


def _values(rows: Rows) -> Array:
    return np.hstack([rows.numbers, rows.targets])


def _wild(values: Array, extent: Array) -> Mask:
    low, high = extent
    reach = (WILD - 1) * (high - low) / 2
    return np.asarray((values < low - reach) | (values > high + reach))


def _shift(values: Array, extent: Array, ages: Indices, distinct: int) -> tuple[float, ...]:
    """The quartiles of the first wild values that come close together, which a stray one does not move."""
    wild = np.flatnonzero(_wild(values, extent))
    firsts = np.flatnonzero(ages[wild[: 1 - SHIFT_ROWS]] - ages[wild[SHIFT_ROWS - 1 :]] < SHIFT_SPAN)
    runs = (values[wild[first : first + SHIFT_ROWS]] for first in firsts)
    quartiles = (np.sort(run)[SHIFT_ROWS // 4 : -(SHIFT_ROWS // 4)] for run in runs)
    return next(((run[0], run[-1]) for run in quartiles if len(set(run)) >= distinct), ())
