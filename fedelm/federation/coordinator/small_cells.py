"""Counting before summing, so that several sites never add up the values of only a few people.

The mean and spread of two values give both away. An input that marks a few people, such as a rare level,
does the same for all their columns, once it is multiplied by them. So such columns and inputs go unused.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array, Indices, Mask, ratio
from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.features.references import ranked
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import WHY, joined, small
from fedelm.federation.protocol.columns import CellCounts, CountCells
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.study import CountCohort
from fedelm.layers import LAYERS
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES
from fedelm.options import TrainingOptions
from fedelm.tables.names import listing
from fedelm.tables.schema import Feature, Schema

_REMEDY = "Add rows or, if all the files are yours, put them in one folder, which is then one site"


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
    folds: tuple[int, ...] = tuple(range(SLICES))


@dataclass(frozen=True)
class Counts:
    people: CellCounts
    usual: Array
    """G x N: the value that a column's people are likeliest to share."""

    @property
    def few(self) -> Mask:
        """Whether a column's sums would be a few people's own, as when all the rest have one value."""
        return np.asarray(small(self.people.numbers[..., 0]) | small(self.people.numbers[..., 2]))


def counted(
    federation: Federation, request: CountCells | CountCohort, first: CellCounts | None = None
) -> Counts:
    """Sites that share no value among enough people offer none, and then the commonest code is tried."""
    first = first or federation.total(request)
    sites, total = np.moveaxis(first.shared, 2, 0)
    usual = np.where(sites > 0, ratio(total, sites), np.take(CODES, first.numbers[..., 3:].argmax(axis=2)))
    return Counts(federation.total(replace(request, usual=usual)), usual)


def by_category(schema: Schema, levels: Array) -> list[Array]:
    """Each category's part of the last axis: its levels, any other, and none."""
    return np.split(levels, np.cumsum([len(each.levels) + 2 for each in schema.categories]), axis=-1)[:-1]


def with_levels(schema: Schema, levels: Array, keep: Callable[[Feature, Array], Mask]) -> Schema:
    """Given the people of each level. Those that are not kept count as any other."""
    kept = {
        each.name: replace(each, levels=tuple(compress(each.levels, keep(each, people[:-2]))))
        for each, people in zip(schema.categories, by_category(schema, levels), strict=True)
    }
    return replace(schema, features=tuple(kept.get(each.name, each) for each in schema.features))


def return_thin_classes(federation: Federation, schema: Schema, holdout: float, observer: Observer) -> None:
    """Where a few people of a class are held out, they train instead.

    It depends on no column and precedes their counts, or two counts, or two runs, would differ by those few.
    """
    first = sums = federation.total(request := CountCells(schema, holdout, cells=False, held=True))
    while first.folds[-1] >= FEWEST and len(thin := np.flatnonzero(small(sums.classes))):
        sums = federation.total(replace(request, returned=tuple(thin.tolist())))
    if sums is not first:
        text = f"{WHY}, so a class of which so few are held out only trains, and the scores leave it out"
        observer(Notice(f"{text}: raise --holdout.", warning=True))


def _with_holdout(sums: CellCounts, held: CellCounts, features: int) -> CellCounts:
    """A cell of which a few are held out counts as so few: a run on all rows, less this, would show them."""
    held.numbers[:, features:] = 0
    thin = {name: getattr(held, name) for name in ("numbers", "levels")}
    return replace(
        sums, **{name: np.where(small(own), own, getattr(sums, name)) for name, own in thin.items()}
    )


def usable(
    federation: Federation,
    schema: Schema,
    options: TrainingOptions,
    observer: Observer,
    holding: bool = False,
) -> Usable:
    """If `holding`, the held-out people are counted too."""
    if not federation.guarded:
        return Usable(schema)
    named, linear = schema.classes, LAYERS[options.layer].has_coefficients
    if len(named) > 2:
        # Cells that were counted with and then without a rare class would show its rows.
        sums = federation.total(CountCells(schema, options.holdout, cells=False))
        schema = _with_common_classes(schema, sums.classes)
    sums = federation.total(CountCells(schema, options.holdout))
    require(not small(sums.groups[0]), f"{WHY}, and there are fewer to train on. {_REMEDY}.")
    # Any run on all the rows, less this one, would show them.
    require(not small(sums.folds[-1]), f"{WHY}, and the holdout has fewer: hold out more, or none.")
    schema = _with_common_classes(schema, sums.classes) if len(named) == 2 else schema
    asked, listed = schema, schema.options.field
    if holding:
        held = federation.total(CountCells(schema, options.holdout, held=True))
        sums = replace(sums, levels=_with_holdout(sums, held, 0).levels)
    schema = with_levels(
        schema, sums.levels[0], lambda each, people: (people >= FEWEST) | bool(listed(each.name).levels)
    )
    counts = counted(federation, CountCells(schema, options.holdout), sums)
    absent = np.zeros(counts.people.levels.shape[1])
    if holding:
        held = federation.total(CountCells(schema, options.holdout, usual=counts.usual, held=True))
        counts = Counts(_with_holdout(counts.people, held, len(schema.numbers)), counts.usual)
        absent[:] = held.levels[0] == 0
    sparse, targets = np.split(counts.few[0], [len(schema.numbers)])
    few = list(compress(schema.targets, targets))
    require(not few, f"{WHY}, and the target {listing(few)} is the same in all but so few. {_REMEDY}.")

    values, gaps = counts.people.numbers[0, : len(sparse), :2].T
    withheld = {
        2 * int(at): float(counts.usual[0, at] * (values[at] >= FEWEST)) for at in np.flatnonzero(sparse)
    }
    unused = [np.column_stack([np.zeros_like(sparse), small(gaps) | small(values)]).ravel()]
    merged, referred = [], []
    unflagged = [feature.name for feature in compress(schema.number_features, small(gaps) & ~sparse)]
    before, after = by_category(asked, sums.levels[0]), by_category(schema, counts.people.levels[0])
    for feature, first, people, unheld in zip(
        schema.categories, before, after, by_category(schema, absent), strict=True
    ):
        order = ranked(feature, people[:-1] / (people[:-1].sum() or 1), schema, options.reference)
        order = order if linear else np.argsort(people[:-1], kind="stable")
        # A level of which nobody is held out could not shelter those who are.
        unused.append(flags := _unused(people, order[np.argsort(unheld[order], kind="stable")]))
        if linear and flags[:-1].any():
            referred.append(feature.name)
        elif small(first[:-1]).any():
            merged.append(feature.name)
        unflagged += [feature.name] * bool(small(people[-1]))
    warnings = []
    if lost := len(named) - len(schema.classes):
        warnings.append(f"{WHY}, so the model skips the rows of {lost:,} rare class{'es' * (lost > 1)}.")
    if names := list(dict.fromkeys(feature.name for feature in compress(schema.number_features, sparse))):
        warnings.append(f"{WHY}, so the model does without the values of {listing(names)}.")
    if holding and (names or referred or merged):
        observer(
            Notice("A value is rare too if so few of its people are held out. A larger --holdout keeps more.")
        )
    if referred:  # It changes what each of those coefficients means, so the model must keep saying it.
        warnings.append(f"{WHY}, so the rare levels of {listing(referred)} count as the reference level.")
    if unflagged and linear and schema.options.missing_flags:
        names = list(dict.fromkeys(unflagged))
        observer(Notice(f"{WHY}, so the few gaps in {listing(names)} take the mean, and have no term."))
    if merged:
        observer(Notice(f"{WHY}, so the rare levels of {listing(merged)} count with other levels."))
    places = frozenset(np.flatnonzero(np.concatenate(unused)).tolist())
    zeros = np.append(ratio(*counts.people.zeros), [-1] * bool(schema.classes))
    folds = joined(sums.folds[:-1]) if small(sums.folds).any() else np.arange(SLICES)
    # A single split validates on the first fold, so each joins the first of its cell.
    return Usable(
        schema, withheld, places, tuple(warnings), zeros, tuple(np.searchsorted(folds, folds).tolist())
    )


def _with_common_classes(schema: Schema, counts: Array) -> Schema:
    """The rows of the others are then skipped. A class of the dictionary may have none."""
    listed = bool(schema.classes and schema.options.field(schema.targets[0]).levels)
    kept = tuple(compress(schema.classes, ~small(counts) if listed else counts >= FEWEST))
    require(
        len(kept) >= 2 or not small(counts).any(),
        f"{WHY}, and {schema.targets[0]!r} lacks two classes with so many. {_REMEDY}.",
    )
    return replace(schema, classes=kept) if len(kept) >= 2 else schema


def _unused(people: Array, order: Indices) -> Mask:
    """Of a category's inputs, given the people of each level, of any other and of none."""
    levels = people[:-1]
    unused, common = small(levels), order[levels[order] >= FEWEST]
    # The inputs of a category add up to 1, so those that are unused must together mark enough people.
    # The first common one in the `order` joins them. A linear model compares the rest with those.
    if unused.any() and len(common):
        unused[common[0]] = True
    return np.append(unused, small(people[-1]) | small(levels.max()))
