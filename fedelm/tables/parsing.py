"""From a source's batches to the numeric rows that a schema describes."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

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

Targets = Literal["required", "absent"]


def parse(
    source: Source, schema: Schema, *, targets: Targets = "required", columns: Columns | None = None
) -> Iterator[Rows]:
    """One row for each of the source's, in order. If they are absent, targets are NaN and weights 1."""
    return (rows for _, rows in parse_batches(source, schema, targets=targets, columns=columns))


def parse_batches(
    source: Source,
    schema: Schema,
    *,
    targets: Targets = "required",
    on_rows: Callable[[int], None] | None = None,
    revise: Callable[[Chunk, Rows], Rows] | None = None,
    units: Units | None = None,
    columns: Columns | None = None,
) -> Iterator[tuple[pa.RecordBatch, Rows]]:
    """As `parse`, with each raw batch beside its rows. A column that is lacking is an error at once.

    `on_rows` hears the count so far. `revise` may change the rows by cells that the schema does not hold.
    Unless the `units` are given, finding them takes a pass of its own. `columns` are an earlier table's.
    """
    parser = _Parser(source, schema, labelled=targets == "required", units=units, columns=columns)

    def batches() -> Iterator[tuple[pa.RecordBatch, Rows]]:
        for chunk in source.chunks(on_rows):
            rows = parser.rows(chunk)
            yield chunk.batch, revise(chunk, rows) if revise else rows
        parser.finish()

    return batches()


def parse_with_labels(
    source: Source, schema: Schema, labels: list[str], units: Units | None = None
) -> Iterator[Rows]:
    """As `parse`, but a class is an index into `labels`, to which each unknown one is appended."""
    parser = _Parser(source, schema, labelled=True, labels=labels, units=units)
    yield from map(parser.rows, source.chunks())
    parser.breaches.check()
    parser.finish()


class _Parser:
    def __init__(
        self,
        source: Source,
        schema: Schema,
        labelled: bool,
        labels: list[str] | None = None,
        units: Units | None = None,
        columns: Columns | None = None,
    ) -> None:
        self.source, self.schema, self.labelled, self.labels = source, schema, labelled, labels
        options = schema.options
        extra = (*schema.targets, *filter(None, [options.duration])) if labelled else ()
        self.columns = columns or Columns(source, schema, extra)
        present = self.columns.present
        self.weight = present.get(canonical(options.weight)) if labelled and options.weight else None
        # The survey insists on these columns for training. A file that is only scored may do without.
        group = sorted(map(canonical, options.group))
        self.group = [present[key] for key in group] if present.keys() >= set(group) else []
        ungrouped, by_inputs = labelled and not self.group, schema.split == "inputs"
        self.hashed = sorted(
            schema.features if ungrouped and by_inputs else (), key=lambda f: canonical(f.name)
        )
        self.draws = None
        if ungrouped and not by_inputs:
            self.draws = Draws(units or find_units(source, schema), source.columns)
        self.seen: dict[str, Counter[str]] = {}
        """With `--positive`, the rows of each label met so far in each target."""
        self.breaches, self.target_breaches = Breaches(), Breaches()

    def finish(self) -> None:
        """Raise what only the whole table shows, and leave the lesser doubts in its account."""
        source, options, account = self.source, self.schema.options, self.source.tables[0].account
        self.target_breaches.check()
        account.notes |= {text: text for text in self.breaches.listed()}
        for target, counts in self.seen.items():
            if self.labels is None:  # A stream's few new rows may all be of one class.
                check_table(source.name, target, counts, options.positive)
            check_negatives(source.chunks(), target, counts, options, *self.schema.negative)
            known = keys_of((*options.positive, *self.schema.negative), options.field(target))
            if self.schema.negative and (new := sorted(counts.keys() - known)):
                account.doubts[f"labels of {target}"] = Doubt(
                    target,
                    f"{source.name}, column {target!r}: a label would count as class 0, but the model knows "
                    f"only {listing(self.schema.negative)} for it. If the codes differ, --recode them.",
                    f"The new labels of {target!r} are {listing(new)}.",
                )

    def cells(self, chunk: Chunk, column: str) -> Cells:
        return cells_of(chunk, column, self.schema.options)

    def rows(self, chunk: Chunk) -> Rows:
        schema, count, read = self.schema, len(chunk.batch), dict[str, Cells]()
        numbers, levels = self.columns.features(chunk, self.breaches, read if self.labelled else None)
        targets = np.full((count, len(schema.targets)), np.nan)
        if not self.labelled:
            draw = np.zeros(count)
        else:
            known = (*schema.options.positive, *schema.negative) or schema.classes
            for position, name in enumerate(schema.targets):
                targets[:, position] = self.target(self.columns.cells(chunk, name, known))
            draw = hashing.draw(
                [_tokens(read[feature.name], feature) for feature in self.hashed]
                or [_group_tokens(self.cells(chunk, column)) for column in self.group]
                or [hashing.number_tokens(np.zeros(count))]
            )
        if schema.complete:
            targets[np.isnan(numbers).any(axis=1) | (levels == MISSING).any(axis=1)] = np.nan
        durations = np.zeros(count)
        if self.labelled and schema.options.duration:
            durations = np.array(self.columns.cells(chunk, schema.options.duration, ()).follow_ups())
            targets[np.isnan(durations)] = np.nan
        weights = np.array(self.cells(chunk, self.weight).weights()) if self.weight else np.ones(count)
        person = draw * bool(self.group)
        if self.draws:
            own = (
                f.name for f in schema.features if f.kind == "number" and not schema.options.derived(f.name)
            )
            read = {read[name].name: read[name] for name in own}
            draw, person = self.draws(
                lambda name: Values.of(read.get(name) or quiet_cells(chunk, name, schema.options)), count
            )
        return Rows(
            numbers=numbers,
            levels=levels,
            targets=targets,
            weights=weights,
            draw=draw,
            person=person,
            durations=durations,
        )

    def target(self, cells: Cells) -> Array:
        schema = self.schema
        self.target_breaches.add(cells)
        if schema.options.positive:
            if len(seen := self.seen.setdefault(cells.name, Counter())) <= MAX_CLASSES:
                for key, _, count in cells.labels():
                    seen[key] += count
            return cells.spread(cells.among(schema.options.positive))
        if schema.task == "classification":
            classes = schema.classes if self.labels is None else _learn(cells, self.labels)
            return cells.places(classes, UNKNOWN_CLASS)
        values = cells.numbers()
        if schema.task == "multilabel":
            cells.forbid(
                np.abs(values * (values - 1)) > 0, "a multilabel target must be 0 or 1. Correct the cell."
            )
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
