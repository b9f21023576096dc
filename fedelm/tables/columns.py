"""Finding a schema's columns in a table, and reading its features from them."""

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array, Indices
from fedelm.errors import InputError
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.times import calendar
from fedelm.tables.cells.words import keys_of
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.dictionary import UNDECLARED
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.limits import MAX_LEVELS
from fedelm.tables.names import canonical, listing, repeats, same_name, suggest
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import MISSING, Feature, Schema
from fedelm.tables.table import Chunk

FEW_ROWS = 64
"""Up to here, Arrow's kernels take longer to call than Python takes to look at each cell."""
_NUMBERS = {pa.type_for_alias(f"{kind}{size}").id for kind in "iu" for size in (1, 2, 4, 8)}
_NUMBERS |= {pa.null().id, pa.float32().id, pa.float64().id}
_LABELS = _NUMBERS | {pa.type_for_alias(name).id for name in ("bool", "string", "large_string")}
_DICTIONARY, _INFINITE = pa.dictionary(pa.int8(), pa.string()).id, {np.inf, -np.inf}


class Columns:
    """Those of the features, and some `extra` ones. It serves any table with this source's names and options.

    `Cells` reads every cell but two kinds, in a few rows in memory: a number of which nothing is declared,
    and a label that it has placed before.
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
        places = {column: at for at, column in enumerate(source.columns) if source.in_memory}
        self._places = [
            places.get(self._found[each.name] or "") if self._is_plain(each, source) else None
            for each in schema.features
        ]
        self._placed: list[dict[tuple[int, str], float | None]] = [{} for _ in used]
        """For each feature, the places of the labels read so far, by their Arrow type and Python value."""

    def _is_plain(self, feature: Feature, source: Source) -> bool:
        options = self.schema.options
        if feature.kind == "category":
            return not options.derived(feature.name)
        recoded = canonical(feature.name) in source.tables[0].recodes
        return feature.kind == "number" and options.field(feature.name) == UNDECLARED and not recoded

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
        numbers: list[Array | list[float | None]] = []
        levels: list[Array | list[float | None]] = []
        for feature, place, placed in zip(self.schema.features, self._places, self._placed, strict=True):
            keys = None
            if few and place is not None:
                kind = (column := batch.column(place)).type.id
                if feature.kind == "number":
                    if kind in _NUMBERS and _INFINITE.isdisjoint(values := column.to_pylist()):
                        numbers.append(values)
                        continue
                elif (kind := column.type.value_type.id if kind == _DICTIONARY else kind) in _LABELS:
                    keys = [(kind, repr(cell)) for cell in column.to_pylist()]
                    if None not in (values := [*map(placed.get, keys)]):
                        levels.append(values)
                        continue
            breaches.add(cells := self.cells(chunk, feature.name, feature.levels))
            if read is not None:
                read[feature.name] = cells
            if feature.kind == "category":
                levels.append(cells.places(feature.levels, len(feature.levels), MISSING))
                if keys and cells.name not in breaches.columns and len(placed) < 2 * MAX_LEVELS:
                    placed.update(zip(keys, levels[-1], strict=True))
            elif feature.kind == "number":
                numbers.append(cells.numbers(feature.duration))
            else:
                seconds = seconds_of(cells, feature)
                numbers += (calendar(seconds, part) for part in feature.parts)
        return np.array(numbers, float).reshape(-1, count).T, np.array(levels, np.intp).reshape(-1, count).T


def seconds_of(cells: Cells, feature: Feature) -> Array:
    times = cells.sure_moments(feature.date_order)
    wrong = np.isnan(times.seconds)
    if "year" in feature.parts:
        wrong |= ~times.dated
    if wrong.any():
        cells.refuse(wrong & cells.present, "a date" if "year" in feature.parts else "a time")
    return times.seconds
