"""Counting before summing, so that several sites never add up the values of only a few rows.

The mean and spread of two values give both away. An input that marks a few rows, such as a rare level, does
the same for all their columns, once it is multiplied by them. So such columns and inputs are left unused.
"""

from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import few_values, small
from fedelm.federation.protocol.columns import CountCells
from fedelm.federation.protocol.limits import CODES
from fedelm.layers import LAYERS
from fedelm.model.findings import FEWEST
from fedelm.options import TrainingOptions
from fedelm.tables.names import listing
from fedelm.tables.schema import Feature, Schema

WHY = f"Several sites sum nothing over fewer than {FEWEST} rows"
_REMEDY = "Add rows or, if all the files are yours, put them in one folder, which is then one site"
_ONES = 1 + CODES.index(1)


@dataclass(frozen=True)
class Usable:
    """What the counts leave to train on. A place is one among the schema's `possible_inputs`."""

    schema: Schema
    withheld: dict[int, float] = field(default_factory=dict)
    """The places of the numbers that are not summed, each with the constant that stands for it."""
    unused: frozenset[int] = frozenset()
    """The places of the indicators that the encoding does without."""
    warnings: tuple[str, ...] = ()
    zeros: Array | None = None
    """For each of `Schema.numbers` and each target, the share of the values that are 0."""


def usable(federation: Federation, schema: Schema, options: TrainingOptions, observer: Observer) -> Usable:
    if len(federation.everyone) == 1:
        return Usable(schema)
    named, linear = schema.classes, LAYERS[options.layer].has_coefficients
    if len(named) > 2:
        # Cells that were counted with and then without a rare class would show its rows.
        sums = federation.total(CountCells(schema, options.holdout, cells=False))
        schema = _with_common_classes(schema, sums.classes)
    sums = federation.total(CountCells(schema, options.holdout))
    require(not small(sums.rows[0]), f"{WHY}, and there are fewer to train on. {_REMEDY}.")
    schema = _with_common_classes(schema, sums.classes) if len(named) == 2 else schema
    numbers, levels, targets = np.split(sums.cells, [2 * len(schema.numbers), -len(schema.targets)])
    few = [] if schema.classes else list(compress(schema.targets, few_values(targets)))
    require(not few, f"{WHY}, and the target {listing(few)} is the same in all but so few. {_REMEDY}.")

    values, gaps = numbers[::2], numbers[1::2, _ONES]
    sparse = few_values(values)
    withheld = {2 * int(at): _usual(values[at]) for at in np.flatnonzero(sparse)}
    unused = [np.column_stack([np.zeros_like(sparse), small(gaps) | small(values[:, 0])]).ravel()]
    features, merged, joined, start = list(schema.features), [], [], 0
    unflagged = [feature.name for feature in compress(schema.number_features, small(gaps) & ~sparse)]
    for at, feature in enumerate(schema.features):
        if feature.kind == "category":
            counts = levels[start : (start := start + len(feature.levels) + 2), _ONES]
            features[at], flags = _category(feature, counts, schema, linear)
            unused.append(flags)
            if linear and flags[:-1].any():
                joined.append(feature.name)
            elif small(counts[:-1]).any():
                merged.append(feature.name)
            unflagged += [feature.name] * bool(small(counts[-1]))
    warnings = []
    if lost := len(named) - len(schema.classes):
        warnings.append(f"{WHY}, so the model skips the rows of {lost:,} rare class{'es' * (lost > 1)}.")
    if names := list(dict.fromkeys(feature.name for feature in compress(schema.number_features, sparse))):
        warnings.append(f"{WHY}, so the model does without the values of {listing(names)}.")
    if joined:  # It changes what each of those coefficients means, so the model must keep saying it.
        warnings.append(f"{WHY}, so the rare levels of {listing(joined)} count as the reference level.")
    if unflagged and linear and schema.options.missing_flags:
        names = list(dict.fromkeys(unflagged))
        observer(Notice(f"{WHY}, so the few gaps in {listing(names)} take the mean, and have no term."))
    if merged:
        observer(Notice(f"{WHY}, so the rare levels of {listing(merged)} count with other levels."))
    places = frozenset(np.flatnonzero(np.concatenate(unused)).tolist())
    counts = np.vstack([values, targets])
    zeros = ratio(counts[:, 1 + CODES.index(0)], counts[:, 0])
    return Usable(replace(schema, features=tuple(features)), withheld, places, tuple(warnings), zeros)


def _with_common_classes(schema: Schema, counts: Array) -> Schema:
    """The rows of the others are then skipped. A class of the dictionary may have none."""
    listed = bool(schema.classes and schema.options.field(schema.targets[0]).levels)
    kept = tuple(compress(schema.classes, ~small(counts) if listed else counts >= FEWEST))
    require(
        len(kept) >= 2 or not small(counts).any(),
        f"{WHY}, and {schema.targets[0]!r} lacks two classes with so many. {_REMEDY}.",
    )
    return replace(schema, classes=kept) if len(kept) >= 2 else schema


def _usual(counts: Array) -> float:
    return float(CODES[counts[1:].argmax()]) if counts[0] >= FEWEST else 0.0


def _category(feature: Feature, counts: Array, schema: Schema, linear: bool) -> tuple[Feature, Mask]:
    """Given the rows of each level, of any other and of none: the feature, and which inputs go unused."""
    named, (other, missing) = counts[:-2], counts[-2:]
    kept = (named >= FEWEST) | bool(schema.options.field(feature.name).levels)
    rows = np.append(named[kept], other + named[~kept].sum())
    unused, common = small(rows), np.flatnonzero(rows >= FEWEST)
    # The inputs of a category add up to 1, so those that are unused must together mark enough rows.
    # A linear model compares the rest with them, and then the first level must be among them.
    if unused.any() and len(common) and (linear or small(rows[unused].sum())):
        unused[common[0 if linear else rows[common].argmin()]] = True
    flag = small(missing) | small(rows.sum())
    return replace(feature, levels=tuple(compress(feature.levels, kept))), np.append(unused, flag)
