"""From a source's batches to the numeric rows that a schema describes."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array
from fedelm.errors import InputError, require
from fedelm.tables import hashing
from fedelm.tables.cells.column import Cells
from fedelm.tables.cells.times import calendar
from fedelm.tables.cells.words import keys_of
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.doubts import Doubt
from fedelm.tables.hashing import Tokens
from fedelm.tables.inference.breaches import Breaches
from fedelm.tables.inference.outcomes import check_negatives
from fedelm.tables.inference.positive import check_table
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH
from fedelm.tables.names import canonical, listing, repeats, same_name, suggest
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import MISSING, UNKNOWN_CLASS, Feature, Rows, Schema
from fedelm.tables.table import Chunk
from fedelm.tables.units.draws import Draws, Units
from fedelm.tables.units.finding import find_units
from fedelm.tables.units.values import Values, quiet_cells

Targets = Literal["required", "absent"]


def parse(source: Source, schema: Schema, *, targets: Targets = "required") -> Iterator[Rows]:
    """One row for each of the source's, in order. If they are absent, targets are NaN and weights 1."""
    return (rows for _, rows in parse_batches(source, schema, targets=targets))


def parse_batches(
    source: Source,
    schema: Schema,
    *,
    targets: Targets = "required",
    on_rows: Callable[[int], None] | None = None,
    revise: Callable[[Chunk, Rows], Rows] | None = None,
    units: Units | None = None,
) -> Iterator[tuple[pa.RecordBatch, Rows]]:
    """As `parse`, with each raw batch beside its rows. A column that is lacking is an error at once.

    `on_rows` hears the count so far. `revise` may change the rows by cells that the schema does not hold.
    Unless the `units` are given, finding them takes a pass of its own.
    """
    parser = _Parser(source, schema, labelled=targets == "required", units=units)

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
    ) -> None:
        self.source, self.schema, self.labelled, self.labels = source, schema, labelled, labels
        options = schema.options
        present = {canonical(column): column for column in with_derived(source.columns, options)}
        used = [feature.name for feature in schema.features]
        extra = (*schema.targets, *filter(None, [options.duration])) if labelled else ()
        self.found = {name: present.get(canonical(name)) for name in (*used, *extra)}
        needed = extra if source.sparse else self.found
        if lacking := [name for name in needed if self.found[name] is None]:
            spare = sorted(set(source.columns).difference(self.found.values()))
            raise InputError(
                f"{source.name} has no column {listing(lacking)}, which the model needs. "
                "Add it, though its cells may be empty, or --rename another. "
                + (suggest(lacking[0], spare, noun="unused columns") if spare else "")
            )
        for again, first in repeats(source.columns).items():
            if first in self.found.values() and not options.why_unread(again):
                raise same_name(source.name, source.columns, first, again)
        self.weight = present.get(canonical(options.weight)) if labelled and options.weight else None
        # The survey insists on these columns for training. A file that is only scored may do without.
        group = sorted(map(canonical, options.group))
        self.group = [present[key] for key in group] if present.keys() >= set(group) else []
        ungrouped, by_inputs = labelled and not self.group, schema.split == "inputs"
        self.hashed = sorted(used, key=canonical) if ungrouped and by_inputs else []
        self.draws = None
        if ungrouped and not by_inputs:
            self.draws = Draws(units or find_units(source, schema), source.columns)
        self.width, self.categories = len(schema.numbers), len(schema.categories)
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
            check_negatives(source, target, counts, options, self.schema.negative)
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

    def column(self, chunk: Chunk, name: str, known: tuple[str, ...]) -> Cells:
        """A file's codes are read by their labels if the schema has `known` ones, whichever rows it holds."""
        if (column := self.found[name]) is None:
            zeros = pa.record_batch({name: np.zeros(len(chunk.batch))})
            return self.cells(Chunk(zeros, chunk.table, chunk.start), name)
        labels = tuple(chunk.table.value_labels.get(canonical(column), {}).values())
        labelled = bool(labels) and not set(keys_of(labels)).isdisjoint(keys_of(known))
        return cells_of(chunk, column, self.schema.options, labelled)

    def rows(self, chunk: Chunk) -> Rows:
        schema, count = self.schema, len(chunk.batch)
        # Filled a column at a time, so laid out by column.
        numbers = np.empty((count, self.width), order="F")
        levels = np.empty((count, self.categories), dtype=np.intp, order="F")
        targets = np.full((count, len(schema.targets)), np.nan)
        free_numbers, free_levels = iter(numbers.T), iter(levels.T)
        tokens: dict[str, Tokens] = {}
        read: dict[str, Cells] = {}

        for feature in schema.features:
            self.breaches.add(cells := self.column(chunk, feature.name, feature.levels))
            if feature.kind == "category":
                next(free_levels)[:] = cells.places(feature.levels, len(feature.levels), MISSING)
                if self.hashed:
                    tokens[feature.name] = _label_tokens(cells)
                continue
            if feature.kind == "number":
                next(free_numbers)[:] = values = cells.numbers(feature.duration)
                if not schema.options.derived(cells.name):
                    read[cells.name] = cells
            else:
                values = _seconds(cells, feature)
                for part in feature.parts:
                    next(free_numbers)[:] = calendar(values, part)
            if self.hashed:
                tokens[feature.name] = hashing.number_tokens(values)

        if not self.labelled:
            draw = np.zeros(count)
        else:
            known = (*schema.options.positive, *schema.negative) or schema.classes
            for position, name in enumerate(schema.targets):
                targets[:, position] = self.target(self.column(chunk, name, known))
            draw = hashing.draw(
                [tokens[name] for name in self.hashed]
                or [_group_tokens(self.cells(chunk, column)) for column in self.group]
                or [hashing.number_tokens(np.zeros(count))]
            )
        if schema.complete:
            targets[np.isnan(numbers).any(axis=1) | (levels == MISSING).any(axis=1)] = np.nan
        durations = np.zeros(count)
        if self.labelled and schema.options.duration:
            durations = np.array(self.column(chunk, schema.options.duration, ()).follow_ups())
            targets[np.isnan(durations)] = np.nan
        weights = np.array(self.cells(chunk, self.weight).weights()) if self.weight else np.ones(count)
        person = draw * bool(self.group)
        if self.draws:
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


def _seconds(cells: Cells, feature: Feature) -> Array:
    times = cells.sure_moments(feature.date_order)
    wrong = np.isnan(times.seconds)
    if "year" in feature.parts:
        wrong |= ~times.dated
    if wrong.any():
        cells.refuse(wrong & cells.present, "a date" if "year" in feature.parts else "a time")
    return times.seconds


def _label_tokens(cells: Cells) -> Tokens:
    return np.where(cells.absent, hashing.ABSENT, hashing.text_tokens(cells.words.keys))[cells.index]


def _group_tokens(cells: Cells) -> Tokens:
    """A group column has no agreed kind, so each cell counts as a time if it is one, or else as a label."""
    seconds = cells.times().seconds
    return np.where(np.isnan(seconds), _label_tokens(cells), hashing.number_tokens(seconds))
