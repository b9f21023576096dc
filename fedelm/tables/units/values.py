"""Cells as validation reads them: the same whether or not a model uses the column, and never an error."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.tables import hashing
from fedelm.tables.account import Account
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.conversions import matches
from fedelm.tables.hashing import ABSENT, Tokens
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import Source
from fedelm.tables.table import Chunk

SAMPLE_ROWS, RUN_ROWS = 16_384, 64
"""A sample is made of evenly spaced runs of rows, so it shows their order too."""
_CODE = r"^[a-z]{0,8}[-_ ]?\d+$"


@dataclass(frozen=True)
class Values:
    tokens: Tokens
    numbers: Array
    """A time counts in seconds. NaN for a word or a gap."""
    dated: Mask
    coded: Mask
    """Which are written like `E017`."""

    @classmethod
    def of(cls, cells: Cells) -> "Values":
        none = np.zeros(len(cells.values), bool)
        if not cells.supported or cells.plain is not None:
            numbers = np.zeros(len(none)) if cells.plain is None else cells.plain
            return cls(hashing.number_tokens(numbers), numbers, none, none)
        numbers, dated = np.full(len(none), np.nan) if cells.temporal else cells.quantities(), none
        with suppress(InputError):
            times = cells.times()
            numbers, dated = np.fmax(numbers, times.seconds), times.dated & ~np.isnan(times.seconds)
        tokens = hashing.number_tokens(numbers)
        if cells.temporal:
            return cls(tokens, numbers, dated, none)
        # A long identifier has more digits than a double keeps.
        words = cells.present & ~(np.abs(numbers) < 2**53)
        tokens[words] = hashing.text_tokens(cells.words.keys)[cells.index][words]
        return cls(tokens, numbers, dated, matches(cells.words.lower, _CODE)[cells.index])

    def __getitem__(self, which: Mask) -> "Values":
        return Values(self.tokens[which], self.numbers[which], self.dated[which], self.coded[which])

    @cached_property
    def present(self) -> Mask:
        return np.asarray(self.tokens != ABSENT)

    @cached_property
    def counts(self) -> Indices:
        """The rows of each value."""
        return np.unique(self.tokens[self.present], return_counts=True)[1]

    @cached_property
    def ranks(self) -> Array:
        """Between 0 and 1, or NaN for a gap. Words have an order of no meaning."""
        worded = np.isnan(self.numbers[self.present]).any()
        by = self.tokens if worded else self.numbers
        _, places, counts = np.unique(by, return_inverse=True, return_counts=True)
        return np.where(self.present, np.cumsum(counts)[places] / len(places), np.nan)

    @property
    def is_measured(self) -> bool:
        return bool(self.variety >= 30 and np.isfinite(self.numbers).mean() > 0.9)

    @property
    def variety(self) -> float:
        """So many equally common values would agree by chance as often as these do."""
        return float(self.counts.sum() ** 2 / max(np.sum(self.counts**2), 1))


def quiet_cells(chunk: Chunk, column: str, options: ColumnOptions) -> Cells:
    """A column that no model uses must raise no doubt, so these have an account of their own."""
    field = (replace(options, derive=()) if options.derive else options).field(column)
    return Cells(replace(chunk, table=replace(chunk.table, account=Account())), column, field)


@dataclass(frozen=True)
class Sample:
    columns: dict[str, Values]
    places: Indices
    """Where each row stands in the table."""
    share: float

    @classmethod
    def of(cls, source: Source, names: Sequence[str], options: ColumnOptions) -> "Sample":
        parts: list[tuple[Indices, list[Values]]] = []
        rows, stride = 0, 1
        for chunk in source.chunks():
            places = np.arange(rows, rows := rows + len(chunk.batch))
            while rows > stride * SAMPLE_ROWS:
                stride *= 2
                masks = [own // RUN_ROWS % stride == 0 for own, _ in parts]
                parts = [
                    (own[kept], [each[kept] for each in values])
                    for (own, values), kept in zip(parts, masks, strict=True)
                    if kept.any()
                ]
            if (kept := places // RUN_ROWS % stride == 0).any():
                chunk = chunk.keeping(kept) if stride > 1 else chunk
                parts.append((places[kept], [Values.of(quiet_cells(chunk, name, options)) for name in names]))
        columns = zip(*(values for _, values in parts), strict=True)
        places = np.concatenate([np.empty(0, np.intp), *(own for own, _ in parts)])
        return cls(dict(zip(names, map(_joined, columns), strict=False)), places, 1 / stride)

    def __len__(self) -> int:
        return len(self.places)

    def keys(self, *names: str) -> Array:
        """Equal for the rows that agree in these columns."""
        return hashing.draw([self.columns[name].tokens for name in names])

    def steps(self, values: Array) -> Array:
        """From each row to the next in the table."""
        return np.asarray(np.diff(values)[np.diff(self.places) == 1])


def _joined(parts: Sequence[Values]) -> Values:
    fields = ((part.tokens, part.numbers, part.dated, part.coded) for part in parts)
    return Values(*map(np.concatenate, zip(*fields, strict=True)))


def repeats(keys: Array | Tokens) -> int:
    """The rows whose key an earlier one has."""
    return len(keys) - len(np.unique(keys))
