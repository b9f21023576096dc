"""From a source's batches to the numeric rows that a schema describes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.tables import hashing
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.words import keys_of
from fedelm.tables.columns import Columns, seconds_of
from fedelm.tables.derived import cells_of
from fedelm.tables.doubts import Doubt
from fedelm.tables.hashing import Tokens
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.inference.positive import check_negatives, check_table
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH
from fedelm.tables.names import canonical, listing
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import MISSING, UNKNOWN_CLASS, Feature, Rows, Schema
from fedelm.tables.table import Chunk
from fedelm.tables.units.draws import Draws, Units
from fedelm.tables.units.finding import find_units
from fedelm.tables.units.values import Values, quiet_cells


def parse(source: Source, schema: Schema, **settings: Any) -> Iterator[Rows]:
    """One row for each of the source's, in order. The settings are those of `Parser`."""
    return (rows for _, rows in parse_batches(source, schema, **settings))


def parse_batches(
    source: Source,
    schema: Schema,
    on_rows: Callable[[int], None] | None = None,
    revise: Callable[[Chunk, Rows], Rows] | None = None,
    **settings: Any,
) -> Iterator[tuple[pa.RecordBatch, Rows]]:
    """As `parse`, with each raw batch beside its rows. A column that is lacking is an error at once.

    `on_rows` hears the count so far. `revise` may change the rows by cells that the schema does not hold.
    """
    parser = Parser(source, schema, **settings)

    def batches() -> Iterator[tuple[pa.RecordBatch, Rows]]:
        for chunk in source.chunks(on_rows):
            rows = parser.rows(chunk)
            yield chunk.batch, revise(chunk, rows) if revise else rows
        parser.finish()

    return batches()


@dataclass
class Parser:
    """For one pass over the source."""

    source: Source
    schema: Schema
    targets: Literal["required", "absent"] = "required"
    """If they are absent, targets are NaN and weights 1."""
    units: Units | None = None
    """Unless they are given, finding them takes a pass of its own."""
    labels: list[str] | None = None
    """In a stream, what the classes index. Each unknown one is appended, and any breach is an error."""
    columns: Columns | None = None
    """Those of an earlier table with the same layout."""

    def __post_init__(self) -> None:
        source, schema, options = self.source, self.schema, self.schema.options
        self._labelled = self.targets == "required"
        extra = (*schema.targets, *filter(None, [options.duration])) if self._labelled else ()
        self._columns = self.columns or Columns(source, schema, extra)
        # The survey insists on these columns for training. A file that is only scored may do without.
        present, group = self._columns.present, sorted(map(canonical, options.group))
        self._weight = present.get(canonical(options.weight)) if options.weight else None
        self._group = [present[key] for key in group] if present.keys() >= set(group) else []
        finds = self._labelled and not self._group and schema.split != "inputs"
        self._draws = Draws(self.units or find_units(source, schema), source.columns) if finds else None
        self._seen: dict[str, Counter[str]] = {}
        """With `--positive`, the rows of each label met so far in each target."""
        self._breaches, self._target_breaches = Breaches(), Breaches()

    def rows(self, chunk: Chunk) -> Rows:
        schema, options, count, read = self.schema, self.schema.options, len(chunk.batch), dict[str, Cells]()
        numbers, levels = self._columns.features(chunk, self._breaches, read if self._labelled else None)
        targets, weights = np.full((count, len(schema.targets)), np.nan), np.ones(count)
        rows = Rows(numbers=numbers, levels=levels, targets=targets, weights=weights, draw=np.zeros(count))
        if not self._labelled:
            return rows
        known = (*options.positive, *schema.negative) or schema.classes
        for position, name in enumerate(schema.targets):
            targets[:, position] = self._target(self._columns.cells(chunk, name, known))
        if schema.complete:
            targets[np.isnan(numbers).any(axis=1) | (levels == MISSING).any(axis=1)] = np.nan
        if options.duration:
            rows.durations[:] = self._columns.cells(chunk, options.duration, ()).follow_ups()
            targets[np.isnan(rows.durations)] = np.nan
        if self._weight:
            weights[:] = cells_of(chunk, self._weight, options).weights()
        rows.draw[:], rows.person[:] = self._drawn(chunk, read)
        if chunk.table.lots is not None:
            rows.lot[:] = chunk.table.lots[chunk.rows]
        return rows

    def finish(self) -> None:
        """Raise what only the whole table shows, and leave the lesser doubts in its account."""
        source, options, negative = self.source, self.schema.options, self.schema.negative
        if self.labels is not None:
            self._breaches.check()
        self._target_breaches.check()
        account = source.tables[0].account
        account.notes |= {text: text for text in self._breaches.listed()}
        for target, counts in self._seen.items():
            if self.labels is None:  # A stream's few new rows may all be of one class.
                check_table(source.name, target, counts, options.positive)
            check_negatives(source.chunks(), target, counts, options, *negative)
            known = keys_of((*options.positive, *negative), options.field(target))
            if negative and (new := sorted(counts.keys() - known)):
                account.doubts[f"labels of {target}"] = Doubt(
                    target,
                    f"{source.name}, column {target!r}: a label would count as class 0, but the model knows "
                    f"only {listing(negative)} for it. If the codes differ, --recode them.",
                    f"The new labels of {target!r} are {listing(new)}.",
                )

    def _drawn(self, chunk: Chunk, read: dict[str, Cells]) -> tuple[Array, Array]:
        """Each row's draw and person: by its group, by the site's units, or else by its inputs."""
        options, features, rows = self.schema.options, self.schema.features, len(chunk.batch)
        if self._group:
            draw = hashing.draw([_group_tokens(cells_of(chunk, name, options)) for name in self._group])
            return draw, draw
        if self._draws:
            numbers = (read[f.name] for f in features if f.kind == "number" and not options.derived(f.name))
            own = {cells.name: cells for cells in numbers}
            return self._draws(lambda at: Values.of(own.get(at) or quiet_cells(chunk, at, options)), rows)
        tokens = [_tokens(read[f.name], f) for f in sorted(features, key=lambda f: canonical(f.name))]
        return hashing.draw(tokens or [np.zeros(rows, np.uint64)]), np.zeros(rows)

    def _target(self, cells: Cells) -> Array:
        schema = self.schema
        self._target_breaches.add(cells)
        if schema.options.positive:
            if len(seen := self._seen.setdefault(cells.name, Counter())) <= MAX_CLASSES:
                for key, _, count in cells.labels():
                    seen[key] += count
            return cells.spread(cells.among(schema.options.positive))
        if schema.task == "classification":
            classes = schema.classes if self.labels is None else _learn(cells, self.labels)
            return cells.places(classes, UNKNOWN_CLASS)
        values = cells.numbers()
        if schema.task == "multilabel":
            wrong = np.abs(values * (values - 1)) > 0
            cells.forbid(wrong, "a multilabel target must be 0 or 1. Correct the cell.")
        return values


def _learn(cells: Cells, labels: list[str]) -> tuple[str, ...]:
    known = keys_of(tuple(labels), cells.field)
    labels.extend({key: spelling for key, spelling, _ in cells.labels() if key not in known}.values())
    require(
        len(labels) <= MAX_CLASSES and max(map(len, labels)) <= MAX_LEVEL_LENGTH,
        f"{cells.chunk.table.name}, column {cells.name!r}: a target may have {MAX_CLASSES:,} classes of "
        f"{MAX_LEVEL_LENGTH:,} characters, and this one has more. Check the column.",
    )
    return tuple(labels)


def _tokens(cells: Cells, feature: Feature) -> Tokens:
    if feature.kind == "category":
        return _label_tokens(cells)
    numeric = feature.kind == "number"
    return hashing.number_tokens(cells.numbers(feature.duration) if numeric else seconds_of(cells, feature))


def _label_tokens(cells: Cells) -> Tokens:
    return np.where(cells.absent, hashing.ABSENT, hashing.text_tokens(cells.words.keys))[cells.index]


def _group_tokens(cells: Cells) -> Tokens:
    """A group column has no agreed kind, so each cell counts as a time if it is one, or else as a label."""
    seconds = cells.times().seconds
    return np.where(np.isnan(seconds), _label_tokens(cells), hashing.number_tokens(seconds))
