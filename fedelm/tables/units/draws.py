"""Each row's draw, which places it in the holdout or a fold, and the person whose row it is."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.tables import hashing
from fedelm.tables.hashing import ABSENT, Tokens
from fedelm.tables.names import canonical, find_column
from fedelm.tables.schema import Unit
from fedelm.tables.units.times import instants
from fedelm.tables.units.values import Values

MOST_COUNTED = 2**18
"""Copies are numbered for so many distinct rows. A later one is so rare that its copies may stay together."""
STRATA = 1000
"""In time order, a block sets the first three digits of a draw, and the row's hash the others."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Units:
    """What a site holds out together. It stays at the site."""

    kind: Unit = "rows"
    key: tuple[str, ...] = ()
    """The columns in which the rows of a person, or of a cell, agree."""
    centres: Array = field(default_factory=lambda: np.zeros(0))
    scales: Array = field(default_factory=lambda: np.zeros(0))
    """If they only nearly agree: one row of each person, over the scales. A row goes with the nearest."""
    named: bool = False
    """Whether the key's name says that it is an identifier, and so no input."""
    time: tuple[str, ...] = ()
    starts: Array = field(default_factory=lambda: np.zeros(0))
    later: Array = field(default_factory=lambda: np.zeros(0))
    """The blocks of time."""
    clocks: tuple[str, ...] = ()
    """The columns that rise with the time, as a row counter does."""
    first: int = 0
    """The number that a row's first copy gets."""
    copies: bool = False
    """Whether equal rows are common, by chance."""

    def after(self, rows: int) -> "Units":
        """For a stream's later rows, whose copies cannot be counted from the first. It holds out no time."""
        kind = self.kind if not self.time else "groups" if self.key else "rows"
        return replace(self, kind=kind, time=(), first=rows * self.copies)


class Draws:
    """For one pass over a table."""

    def __init__(self, units: Units, columns: tuple[str, ...]) -> None:
        self._units, self._columns = units, columns
        # A stream's later files may spell a column otherwise, or lack one that no model uses.
        self._key = [name for name in (find_column(each, columns) for each in units.key) if name]
        self._salts = hashing.text_tokens(pa.array(list(map(canonical, columns)), pa.string()))
        self._seen, self._counts = np.zeros(0, np.uint64), np.zeros(0, np.uint64)

    def __call__(self, read: Callable[[str], Values], count: int) -> tuple[Array, Array]:
        """Given the next rows' columns by name."""
        units, person, total = self._units, np.zeros(count), np.zeros(count, np.uint64)
        for salt, name in zip(self._salts, self._columns, strict=True):
            tokens = read(name).tokens
            total += hashing.mix(tokens + salt) * (tokens != 0)  # A sparse file omits its zeros.
        draw = hashing.draw([total, np.uint64(units.first) + self._copy_numbers(total)])
        if key := self._keys(read):
            # Rows that merely lack the key are not one person.
            known = np.any([(tokens != ABSENT) & ((tokens != 0) | (len(key) == 1)) for tokens in key], axis=0)
            draw = np.where(known | (units.kind == "cells"), hashing.draw(key), draw)
            person = draw * known * (units.kind != "cells")
        if units.time:
            times = instants(list(map(read, units.time)))
            later = units.later[np.searchsorted(units.starts[1:], times, "right")]
            draw = np.where(np.isnan(times), draw, (np.floor(later * STRATA) + draw) / STRATA)
        return draw, person

    def _keys(self, read: Callable[[str], Values]) -> list[Tokens]:
        units = self._units
        if len(self._key) != len(units.scales) or not units.scales.size:
            return [read(name).tokens for name in self._key]
        X = np.column_stack([read(name).numbers for name in self._key]) / units.scales
        X = np.where(np.isfinite(X), X, units.centres.mean(axis=0))
        return list(hashing.number_tokens(units.centres[scipy.spatial.KDTree(units.centres).query(X)[1]].T))

    def _copy_numbers(self, hashes: Tokens) -> Tokens:
        """How many equal rows came before each, so that equal rows are drawn apart."""
        order = np.argsort(hashes, kind="stable")
        distinct, first, counts = np.unique(hashes[order], return_index=True, return_counts=True)
        places = np.searchsorted(self._seen, distinct)
        known = places < len(self._seen)
        known[known] = self._seen[places[known]] == distinct[known]
        earlier, numbers = np.zeros(len(distinct), np.int64), np.empty(len(hashes), np.uint64)
        earlier[known] = self._counts[places[known]]
        numbers[order] = np.arange(len(hashes)) + np.repeat(earlier - first, counts)
        self._counts[places[known]] += counts[known].astype(np.uint64)
        if len(self._seen) < MOST_COUNTED:
            self._seen = np.insert(self._seen, places[~known], distinct[~known])
            self._counts = np.insert(self._counts, places[~known], counts[~known])
        return numbers
