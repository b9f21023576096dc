"""Cells that a stream's encoding cannot see: new levels, and values in constant or empty columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.features.encoding import CONSTANT
from fedelm.model.findings import FEWEST
from fedelm.tables.cells.column import Cells
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.description import Column
from fedelm.tables.limits import MAX_LEVEL_LENGTH
from fedelm.tables.names import find_column
from fedelm.tables.options import Disclosure
from fedelm.tables.schema import EMPTY, MISSING, Rows, Schema, labelled
from fedelm.tables.table import Chunk

KEPT = 200
"""The latest so many of a column's. A level is common once enough people among them have it."""

Cell = tuple[str | float, float]
"""A level, or a number less its column's constant, with the row's person."""


@dataclass(frozen=True)
class Novelties:
    cells: dict[str, list[Cell]] = field(default_factory=dict)

    def adding(self, chunk: Chunk, rows: Rows, schema: Schema, ranges: Array) -> "Novelties":
        found = dict(self.cells)
        for name, novel, values in _novel(chunk, rows, schema, ranges):
            places = np.flatnonzero(novel & labelled(rows))
            places = places[:: len(places) // KEPT + 1]
            new = zip(values[places].tolist(), rows.person[places].tolist(), strict=True)
            found[name] = [*found.get(name, ()), *new][-KEPT:]
        return Novelties(found)

    def common(self, schema: Schema, rules: Disclosure) -> Iterator[Column]:
        least, named = max(FEWEST, rules.min_level_count), {f.name: len(f.levels) for f in schema.features}
        for name, cells in self.cells.items():
            if all(isinstance(value, float) for value, _ in cells):
                if _people(cells) >= least:
                    scale = _rough_scale(np.array([x for x, _ in cells]), name in named)
                    yield Column(name, "number", scale=scale)
                continue
            labels = sorted({value for value, _ in cells if isinstance(value, str)})
            levels = [label for label in labels if _people([c for c in cells if c[0] == label]) >= least]
            if levels and named.get(name, 0) + len(labels) <= (rules.max_levels or np.inf):
                yield Column(name, "category", tuple(x for x in levels if len(x) <= MAX_LEVEL_LENGTH))


def _people(cells: list[Cell]) -> int:
    return len({person or -row for row, (_, person) in enumerate(cells)})


def _rough_scale(values: Array, centred: bool) -> tuple[float, float]:
    """A centre and a spread that give no one's value away: the spread is a power of two, and the unit."""
    mean = 0.0 if centred else values.mean()
    spread = 2 ** np.round(np.log2(np.sqrt(np.mean((values - mean) ** 2)) or abs(mean) or 1))
    return float(np.round(mean / spread) * spread), float(spread)


def _novel(chunk: Chunk, rows: Rows, schema: Schema, ranges: Array) -> Iterator[tuple[str, Mask, Array]]:
    """For each column that has such cells: which, and what all its cells hold."""
    names = with_derived(chunk.table.columns, schema.options)

    def cells(name: str) -> Cells:
        return cells_of(chunk, find_column(name, names) or name, schema.options)

    def labels(column: Cells) -> Array:
        return np.array([*column.words.spellings.to_pylist(), ""], object)[column.index]

    start, numbers = 2 * len(schema.numbers), rows.numbers.T
    for feature, values, (low, high) in zip(schema.number_features, numbers, ranges.T[::2], strict=False):
        novel = (values < low) | (values > high)
        if feature.kind == "number" and high - low <= 100 * CONSTANT * abs(high) and novel.any():
            yield feature.name, novel, values - (low + high) / 2
    for feature, levels in zip(schema.categories, rows.levels.T, strict=True):
        unseen = np.append(ranges[1, start : start + len(feature.levels)] < 1, True)
        start += len(feature.levels) + 2
        novel = (levels != MISSING) & unseen[levels]
        if novel.any() and find_column(feature.name, names):
            yield feature.name, novel, labels(cells(feature.name))
    for name in (each.name for each in schema.left_out if each.reason == EMPTY):
        if find_column(name, names) and (column := cells(name)).supported and column.present.any():
            numbers = column.quantities()
            if np.isfinite(numbers).any():
                yield name, np.isfinite(numbers), numbers
            elif np.isnan(column.times().seconds).all():
                yield name, column.present, labels(column)
