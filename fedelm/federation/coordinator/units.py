"""What the sites hold out, and which of the calendar's inputs earn a place on later rows."""

from dataclasses import replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Notice, Observer
from fedelm.features.encoding import Input
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.units import UNITS, CountUnits, TryTrends
from fedelm.options import TrainingOptions
from fedelm.tables.cells.times import CYCLES, YEAR
from fedelm.tables.conditions import read_cut
from fedelm.tables.hints import BIRTH, CALENDAR, is_named, words_of
from fedelm.tables.names import listing
from fedelm.tables.schema import HeldOut, LeftOut, Schema

LEAST_CYCLES = 1.9
"""Two, less what rounding and uneven times may take."""
LEAST_GAIN = 0.01
"""The share of the later rows' error that a trend must save. It must also save more than it ever adds."""
END = 1.8
"""Evenly spread times end 1.73 deviations above their mean. From here on a trend is held level."""


def held_out(
    federation: Federation, schema: Schema, options: TrainingOptions, observer: Observer
) -> tuple[Schema, tuple[HeldOut, ...]]:
    """The schema without the identifiers, since new subjects have other ones, and the sites' units."""
    sites = len(federation.sites)
    if options.holdout_after:
        return schema, (HeldOut("time", (read_cut(options.holdout_after).column,), sites),)
    if schema.options.group:
        return schema, (HeldOut("groups", schema.options.group, sites),)
    if schema.split == "inputs":
        return schema, (HeldOut("rows", (), sites),)
    if refusal := federation.refusal(CountUnits):
        text = "the run is not told of recurring people or an order in time, and tries no trend on later rows"
        observer(Notice(f"{refusal}, so {text}.", warning=True))
        return schema, ()
    sums = federation.total(request := CountUnits(schema))
    found = tuple(
        HeldOut(unit, tuple(compress(request.names, columns)), int(count))
        for unit, count, columns in zip(UNITS, sums.sites, sums.columns, strict=True)
        if count
    )
    identifiers = set(compress(request.names, sums.identifiers))
    if features := tuple(feature for feature in schema.features if feature.name not in identifiers):
        reason = "it is an identifier that recurs; --categorical keeps it"
        gone = (LeftOut(feature.name, reason) for feature in schema.features if feature.name in identifiers)
        schema = replace(schema, features=features, left_out=(*schema.left_out, *gone))
    return schema, found


def earned(
    federation: Federation,
    schema: Schema,
    units: tuple[HeldOut, ...],
    observer: Observer,
    inputs: dict[int, Input],
    deviations: Array,
) -> dict[int, Input]:
    """A cycle must have come round twice, and a trend must win. Both are keyed as `possible_inputs` is."""
    if schema.options.independent_rows:
        return inputs
    clocks = {name for each in units if each.unit == "time" for name in each.columns}
    parts = [part for item in schema.features if item.kind != "category" for part in item.parts or [""]]
    words = {words_of(name): 2 * at for at, name in enumerate(schema.numbers) if name in clocks}
    years = 12**0.5 * deviations[words["year"]] if "year" in words else 0
    trends, idle, span = [], set(), 0.0
    for column, (feature, part) in enumerate(zip(schema.number_features, parts, strict=True)):
        if is_named(feature.name, BIRTH) or not (feature.name in clocks or "year" in feature.parts):
            continue
        # A date in several columns gives the same inputs as one in a single column does.
        word = words_of(feature.name) if "month" in words and not part else None
        if word == "day":
            idle.add(column)
        elif (
            part == "year" or not (part or word in CALENDAR[1:]) or (word == "month" and years < LEAST_CYCLES)
        ):
            trends += [column] * (2 * column in inputs)
            span = 12**0.5 * deviations[2 * column] * YEAR
        elif part and span < LEAST_CYCLES * CYCLES[part.split()[0]]:
            idle.add(column)
    if trends and not federation.refusal(TryTrends):
        others = (item.column for item in inputs.values() if item.role == "number")
        sums = federation.total(TryTrends(tuple(trends), tuple(sorted({*others} - idle - {*trends}))))
        bars = np.maximum(LEAST_GAIN * sums.rows, -sums.gains.min(axis=1))
        wins = (sums.gains[:, -1] > 0) & (sums.gains.mean(axis=1) > bars)
        idle.update(compress(trends, ~wins))
    kept = {
        at: replace(item, limit=item.mean + END * float(deviations[at]))
        if at in 2 * np.array(trends)
        else item
        for at, item in inputs.items()
        if not (item.of_numbers and item.column in idle)
    }
    if kept and (lost := dict.fromkeys(schema.numbers[at // 2] for at in inputs if at not in kept)):
        text = "a cycle must have come round twice, and a trend must win on later rows"
        observer(Notice(f"The model does without {listing(list(lost))}: {text}."))
    return kept or inputs
