"""Finding a schema's columns in a table, and reading its features from them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array, Indices
from fedelm.errors import InputError
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.times import calendar
from fedelm.tables.cells.words import given, keys_of
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.dictionary import Field
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.limits import MAX_LEVEL_LENGTH, MAX_LEVELS
from fedelm.tables.names import canonical, listing, repeats, same_name, suggest
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import MISSING, Feature, Rows, Schema
from fedelm.tables.table import Chunk

FEW_ROWS = 64
"""Up to here, Arrow's kernels take longer to call than Python takes to look at each cell."""
_PLAIN_TYPES = {pa.type_for_alias(f"{kind}{size}").id for kind in "iu" for size in (1, 2, 4, 8)}
_PLAIN_TYPES |= {pa.type_for_alias(name).id for name in ("null", "f4", "f8", "bool", "utf8", "large_utf8")}
_NUMBERS = float, int, bool, np.float64, np.int64
_DICTIONARY = pa.dictionary(pa.int8(), pa.string()).id


def _number(codes: set[float], cell: Any) -> float | None:
    """None for a cell that needs a closer reading."""
    if cell is None:
        return np.nan
    return cell if type(cell) in _NUMBERS and not abs(cell) >= 2**63 and cell not in codes else None


class _Labels:
    """The places that `Cells` has given to one column's labels."""

    def __init__(self) -> None:
        self._places: dict[str, float] = {}

    def __call__(self, cell: object) -> float | None:
        return self._places.get("None" if (key := repr(cell)) == "nan" else key)

    def learn(self, cells: list[object], places: Array) -> None:
        for cell, place in zip(cells, places.tolist(), strict=True):
            # Any other float has other digits in single precision.
            exact = not isinstance(cell, float) or np.isnan(cell) or (cell.is_integer() and abs(cell) < 10**6)
            key = repr(None if cell != cell else cell)
            if exact and len(self._places) < 2 * MAX_LEVELS and len(key) <= MAX_LEVEL_LENGTH:
                self._places[key] = place


class Columns:
    """Those of the features, and some `extra` ones. It serves any table with this source's names and options.

    `Cells` reads every cell but two kinds, in a few rows in memory: a number that has no rule and is no
    code for a gap, and a label that it has placed before.
    """

    def __init__(self, source: Source, schema: Schema, extra: tuple[str, ...] = ()) -> None:
        self.schema, options = schema, schema.options
        self.present = {canonical(column): column for column in with_derived(source.columns, options)}
        used = [feature.name for feature in schema.features]
        self._found = {name: self.present.get(canonical(name)) for name in (*used, *extra)}
        needed = extra if source.sparse else self._found
        if lacking := [name for name in needed if self._found[name] is None]:
            spare = sorted(set(source.columns).difference(self._found.values()))
            raise InputError(
                f"{source.name} has no column {listing(lacking)}, which the model needs. "
                "Add it, though its cells may be empty, or --rename another. "
                + (suggest(lacking[0], spare, noun="unused columns") if spare else "")
            )
        for again, first in repeats(source.columns).items():
            if first in self._found.values() and not options.why_unread(again):
                raise same_name(source.name, source.columns, first, again)
        self._plain = [self._shortcut(feature, source) for feature in schema.features]
        self.takes_records = bool(self._plain) and all(self._plain)
        self._is_label = np.array([feature.kind == "category" for feature in schema.features], bool)

    def _shortcut(
        self, feature: Feature, source: Source
    ) -> tuple[int, Callable[[object], float | None]] | None:
        """The feature's place among the columns, and what reads the plain ones of its cells."""
        name, options = self._found[feature.name], self.schema.options
        if not (name and source.in_memory) or options.derived(name):
            return None
        if feature.kind == "category":
            return source.columns.index(name), _Labels()
        field, recoded = options.field(name), canonical(name) in source.tables[0].recodes
        if feature.kind == "time" or recoded or field != Field(missing=field.missing):
            return None
        with np.errstate(over="ignore"):
            codes = given(field.missing).numbers if field.missing else np.zeros(0)
            return source.columns.index(name), partial(
                _number, {*np.append(codes, codes.astype("f4")).tolist()}
            )

    def cells(self, chunk: Chunk, name: str, known: tuple[str, ...]) -> Cells:
        """A file's codes are read by their labels if the schema has `known` ones, whichever rows it holds."""
        if (column := self._found[name]) is None:
            zeros = pa.record_batch({name: np.zeros(len(chunk.batch))})
            return cells_of(Chunk(zeros, chunk.table, chunk.start), name, self.schema.options)
        labels = tuple(chunk.table.value_labels.get(canonical(column), {}).values())
        labelled = bool(labels) and not set(keys_of(labels)).isdisjoint(keys_of(known))
        return cells_of(chunk, column, self.schema.options, labelled)

    def features(
        self, chunk: Chunk, breaches: Breaches, read: dict[str, Cells] | None
    ) -> tuple[Array, Indices]:
        """`Rows.numbers` and `Rows.levels`. If `read` is given, each feature's `Cells` are left in it."""
        batch, count = chunk.batch, len(chunk.batch)
        few = count <= FEW_ROWS and read is None
        numbers: list[Any] = []
        levels: list[Any] = []
        for feature, shortcut in zip(self.schema.features, self._plain, strict=True):
            plain, is_label = None, feature.kind == "category"
            if few and shortcut:
                kind = (column := batch.column(shortcut[0])).type
                if (kind.value_type if kind.id == _DICTIONARY else kind).id in _PLAIN_TYPES:
                    plain = column.to_pylist()
                if plain and None not in (values := [*map(shortcut[1], plain)]):
                    (levels if is_label else numbers).append(values)
                    continue
            breaches.add(cells := self.cells(chunk, feature.name, feature.levels))
            if read is not None:
                read[feature.name] = cells
            if is_label:
                levels.append(cells.places(feature.levels, len(feature.levels), MISSING))
                if plain and shortcut and cells.name not in breaches.columns:
                    cast(_Labels, shortcut[1]).learn(plain, levels[-1])
            elif feature.kind == "number":
                numbers.append(cells.numbers(feature.duration))
            else:
                seconds = seconds_of(cells, feature)
                numbers += (calendar(seconds, part) for part in feature.parts)
        return np.array(numbers, float).reshape(-1, count).T, np.array(levels, np.intp).reshape(-1, count).T

    def record(self, cells: Sequence[object]) -> Rows | None:
        """One row without targets, if all its features are plain. It then needs no table."""
        values = [shortcut and shortcut[1](cells[shortcut[0]]) for shortcut in self._plain]
        if None in values or not self.takes_records:
            return None
        row, zero = np.array([values], float), np.zeros(1)
        return Rows(
            numbers=row.compress(~self._is_label, axis=1),
            levels=row.compress(self._is_label, axis=1).astype(np.intp),
            targets=np.array([[np.nan] * len(self.schema.targets)]),
            weights=zero + 1,
            **dict.fromkeys(("draw", "person", "durations", "baselines"), zero),
        )


def seconds_of(cells: Cells, feature: Feature) -> Array:
    times = cells.sure_moments(feature.date_order)
    wrong = np.isnan(times.seconds)
    if "year" in feature.parts:
        wrong |= ~times.dated
    if wrong.any():
        cells.refuse(wrong & cells.present, "a date" if "year" in feature.parts else "a time")
    return times.seconds
