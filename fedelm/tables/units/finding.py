"""A site's choice of its units, from a sample of all its columns, whichever of them a model uses."""

from dataclasses import replace

import numpy as np

from fedelm.tables.hints import IDENTIFIER, PERSON, STEP, THING, is_named
from fedelm.tables.names import canonical, find_column
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Schema
from fedelm.tables.units.draws import Units
from fedelm.tables.units.identifiers import REPEATS, identifier
from fedelm.tables.units.times import blocks, instants, time_columns
from fedelm.tables.units.twins import near_twins, twin_columns
from fedelm.tables.units.values import Sample, repeats

MOST_COLUMNS = 48
"""Of a wide table, only the first so many are looked at, and as many more whose names suggest a unit."""


def find_units(source: Source, schema: Schema) -> Units:
    """It takes one pass. Files that are only scored may lack the columns that the options name."""
    options = schema.options

    def spelled(*names: str | None) -> tuple[str, ...]:
        return tuple(filter(None, (find_column(name, source.columns) for name in names if name)))

    if options.group and len(group := spelled(*sorted(options.group, key=canonical))) == len(options.group):
        return Units(kind="groups", key=group)
    if schema.split == "inputs" or source.sparse:
        return Units()
    told = filter(None, (*schema.targets, options.weight, options.duration))
    outcomes = spelled(*(column for name in told for column in options.sources(name)))
    time, target = spelled(options.time), spelled(*schema.targets[:1])
    named = [name for name in source.columns if is_named(name, PERSON, THING, IDENTIFIER, STEP)]
    looked = {*source.columns[:MOST_COLUMNS], *named[:MOST_COLUMNS], *time, *target}
    sample = Sample.of(source, sorted(looked, key=canonical), options)
    if len(sample) < 2:
        return Units()
    others = [name for name in sample.columns if name not in outcomes]
    units = Units(copies=repeats(sample.keys(*sample.columns)) > REPEATS * len(sample))
    if options.independent_rows:
        return units

    declared = (*spelled(*options.categorical), *time)
    subject, labelled = identifier(sample, [name for name in others if name not in declared], target)
    if subject and labelled:
        units = Units(kind="groups", key=(subject,), named=True)
    elif twins := twin_columns(sample, others):
        units = Units(kind="twins", key=twins)
    elif subject:
        units = Units(kind="groups", key=(subject,))
    elif near := near_twins(sample, others):
        units = near
    elif options.weight and schema.task != "regression" and _counts_people(sample, others):
        units = Units(kind="cells", key=tuple(others))
    order = time or time_columns(sample, others, target)
    if not order or schema.split == "groups":
        return units
    return _timed(units, sample, order, given=bool(time))


def _counts_people(sample: Sample, inputs: list[str]) -> bool:
    """In a table of counts, the rows of a cell differ only in their class and their weight."""
    sizes = np.unique(sample.keys(*inputs), return_counts=True)[1] if inputs else np.zeros(1)
    return bool(len(sizes) > 5 and np.mean(sizes == sizes.max()) > 0.5 and sizes.max() > 1)


def _timed(units: Units, sample: Sample, order: tuple[str, ...], given: bool) -> Units:
    """Many subjects who each come back a few times stay the units. A few long series are cut by time."""
    times = instants([sample.columns[name] for name in order])
    starts, later = blocks(times)
    if len(starts) < 3:
        return units
    if units.scales.size:
        return units if not given else _timed(Units(), sample, order, given)
    if units.key:
        keys = sample.keys(*units.key)
        many = len(np.unique(keys)) ** 2 * sample.share > len(sample)
        returning = repeats(keys) - repeats(keys + np.searchsorted(starts, times, "right"))
        if many and not given and (units.named or units.kind == "twins"):
            if returning > sample.share * len(sample) / 10:
                return units
        elif not is_named(units.key[0], PERSON):
            units = Units()
    by_time = np.argsort(times)[: np.isfinite(times).sum()]
    steps = {name: np.diff(values.numbers[by_time]) for name, values in sample.columns.items()}
    clocks = tuple(
        name for name, own in steps.items() if np.mean(own >= 0) > 0.99 and np.sum(own > 0) >= len(starts)
    )
    return replace(units, kind="time", named=False, time=order, starts=starts, later=later, clocks=clocks)
