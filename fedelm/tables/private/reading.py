"""Parsing in which a row's values depend on that row alone, and no cell is an error.

The ordinary parser learns a column's decimal mark and date order from its cells, so one row can change how
all the others are read. Here only the dictionary and the site's options decide. A cell that cannot be read
is missing, and a number beyond its bounds is moved to the bound.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.tables.account import counted
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.times import calendar, typed_times
from fedelm.tables.names import canonical, listing
from fedelm.tables.private.declared import bounds_of
from fedelm.tables.private.lines import check_format
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import MISSING, Feature, Rows, Schema, labelled
from fedelm.tables.table import Chunk, Table

_UNLABELLED = "gave no target, and each such row was left out"
_UNREAD = "could not be read as the dictionary's type, with --decimal or its format, and counted as missing"


class PrivateReader:
    """A row's `draw` is the number of its group, if `unit` names the columns that make one."""

    def __init__(self, source: Source, schema: Schema, unit: Sequence[str]) -> None:
        for table in source.tables:
            check_format(table.name, table.sparse)
        self._source, self._schema, self._unit = source, schema, unit
        self._present = {canonical(column): column for column in source.columns}
        self._used = [*(feature.name for feature in schema.features), *schema.targets, *unit]
        lacking = [name for name in self._used if canonical(name) not in self._present]
        require(not lacking, f"The table has no column {listing(lacking)}: add it, or --rename another.")
        self._groups: dict[tuple[str, ...], int] = {}
        self._changed: Counter[tuple[str, str]] = Counter()
        self.rows = self._failed = 0

    def __iter__(self) -> Iterator[Rows]:
        """The rows that have their targets and their group."""
        texts = pa.schema((column, pa.string()) for column in self._source.columns)
        for table in self._source.tables:
            self._try_blank(table, next((batch.schema for batch in table.read()), texts))
        for chunk in self._source.chunks():
            notation = Notation.declared(chunk.table.options.decimal)
            table = replace(chunk.table, notation=notation, notations={})
            for rows in self._readable(replace(chunk, table=table)):
                kept = rows[labelled(rows) & ~np.isnan(rows.draw)]
                self.rows += len(kept)
                self._changed[", ".join(self._schema.targets), _UNLABELLED] += int(np.sum(~labelled(rows)))
                yield kept

    def doubts(self) -> Iterator[str]:
        """After a pass, what was changed or left out. These are exact counts, so they stay at the site."""
        schema = self._schema
        known = set(map(canonical, (*self._used, *schema.options.ignore, *(c.name for c in schema.left_out))))
        if unused := [column for key, column in self._present.items() if key not in known]:
            yield f"The dictionary does not list {listing(unused)}, which a private run leaves out."
        if self._failed:
            yield f"Left out {counted(self._failed, 'row')} that could not be read."
        for (name, what), count in (+self._changed).items():
            yield f"{self._source.name}, column {name!r}: {counted(count, 'cell')} {what}."

    def _readable(self, chunk: Chunk) -> Iterator[Rows]:
        """Should a library raise an error at some cell, only that cell's row is left out."""
        changed, count = self._changed.copy(), len(chunk.batch)
        try:
            rows = self._rows(chunk)
        except (ArithmeticError, ValueError, pa.ArrowException) as error:
            if isinstance(error, MemoryError):
                raise
            self._changed = changed
            self._try_blank(chunk.table, chunk.batch.schema)
            self._failed += count == 1
            for half in np.array_split(np.arange(count), 2) if count > 1 else ():
                yield from self._readable(replace(chunk, batch=chunk.batch.take(half)))
        else:
            yield rows

    def _try_blank(self, table: Table, types: pa.Schema) -> None:
        """Raise any error that the dictionary or the columns' types cause, whatever the cells."""
        changed, blanks = self._changed.copy(), [pa.nulls(1, each.type) for each in types]
        self._rows(Chunk(pa.record_batch(blanks, names=types.names), table, 0))
        self._changed = changed

    def _rows(self, chunk: Chunk) -> Rows:
        schema, count = self._schema, len(chunk.batch)

        def cells(name: str) -> Cells:
            return Cells(chunk, self._present[canonical(name)], schema.options.field(name))

        def joined(columns: Sequence[Array]) -> Array:
            return np.reshape(columns, (len(columns), count)).T

        numbers = [feature for feature in schema.features if feature.kind != "category"]
        levels = [self._levels(cells(feature.name), feature.levels) for feature in schema.categories]
        return Rows(
            numbers=joined([part for item in numbers for part in self._parts(cells(item.name), item)]),
            levels=joined(levels).astype(np.intp),
            targets=joined([self._target(cells(name)) for name in schema.targets]),
            weights=np.ones(count),
            draw=self._group_numbers(chunk) if self._unit else np.zeros(count),
        )

    def _note(self, cells: Cells, which: Mask, what: str) -> None:
        self._changed[cells.name, what] += int(which.sum())

    def _parts(self, cells: Cells, feature: Feature) -> list[Array]:
        if feature.kind == "number":
            return [self._numbers(cells, feature.duration)]
        if cells.temporal:
            seconds = self._bounded(cells, typed_times(cells.values).seconds, np.zeros(1, bool))
        else:
            seconds = self._bounded(cells, cells.spread(cells.formatted), cells.present)
        return [calendar(seconds, part) for part in feature.parts]

    def _numbers(self, cells: Cells, duration: bool = False) -> Array:
        # `Cells.plain` reads text in one of two ways, and the other cells choose which.
        if cells.numeric and cells.plain is not None:
            return self._bounded(cells, cells.plain, ~np.isnan(cells.plain))
        return self._bounded(cells, cells.written(duration), cells.present)

    def _bounded(self, cells: Cells, values: Array, present: Mask) -> Array:
        low, high = bounds_of(cells.field)
        values = np.where(np.isfinite(values), values, np.nan)
        self._note(cells, present & np.isnan(values), _UNREAD)
        self._note(cells, (values < low) | (values > high), "lay beyond a bound, and counted as that bound")
        return np.clip(values, low, high)

    def _levels(self, cells: Cells, levels: tuple[str, ...], fate: str = "counted as another level") -> Array:
        places = cells.places(levels, len(levels), MISSING)
        self._note(cells, places == len(levels), f"held a label that is not listed, and {fate}")
        return places

    def _target(self, cells: Cells) -> Array:
        schema, positive = self._schema, self._schema.options.positive
        if schema.task == "regression":
            return self._numbers(cells)
        if positive and not schema.negative:
            return cells.spread(cells.among(positive))
        labels = (*schema.negative, *positive) or schema.classes or ("0", "1")
        places = self._levels(cells, labels, "counted as missing")
        classes = places >= len(schema.negative) if positive else places
        return np.where((places == MISSING) | (places == len(labels)), np.nan, classes)

    def _group_numbers(self, chunk: Chunk) -> Array:
        """By the very texts: groups that a hash or a dictionary joined would change each other's weight."""
        columns = [Cells(chunk, self._present[canonical(name)]) for name in self._unit]
        keys = zip(*(cells.words.texts.take(cells.index).to_pylist() for cells in columns), strict=True)
        numbers = np.array([self._groups.setdefault(key, len(self._groups)) for key in keys], float)
        for cells in columns:
            self._note(cells, ~cells.present, "named no group, and each such row was left out")
            numbers[~cells.present] = np.nan
        return numbers
