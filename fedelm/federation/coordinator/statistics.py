"""The coordinator's first stage: the sites agree on a schema, and pool the statistics of the encoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from scipy.special import ndtr

from fedelm.arrays import Array, Mask, ratio
from fedelm.errors import require
from fedelm.events import Notice, Observer, ignore
from fedelm.features.encoding import CONSTANT, Encoding, Input, possible_inputs
from fedelm.features.pooled import InputStatistics
from fedelm.federation.coordinator.doubts import Doubts
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth.distributions import measure
from fedelm.federation.coordinator.relevance import input_factors
from fedelm.federation.coordinator.small_cells import Usable
from fedelm.federation.protocol.columns import ColumnSums, CountTargets, Describe, SumDeviations
from fedelm.layers import LAYERS
from fedelm.losses import LOSSES
from fedelm.model.summary import RowCounts
from fedelm.noise import Noise
from fedelm.options import TrainingOptions
from fedelm.tables.description import Description
from fedelm.tables.inference.agreement import agree, infer_task, is_a_scale, notes
from fedelm.tables.inference.follow_up import check_events, for_events
from fedelm.tables.names import find_column, listing, suggest
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import HeldOut, Schema

CEILINGS, FEWEST_FOR_RANGE = (1.0, 100.0), 50
MAD_TO_DEVIATION = 1.4826
FEWEST_RATINGS = 4
"""Fewer whole numbers than this are taken for codes without a word."""
MEDIAN_BINS = 32
MEDIAN_REFINEMENTS = 8
MEDIAN_BIN_SHARE = 0.1
"""Refining stops at a bin with this share of the rows, so that it does not home in on one row's value."""

Sift = Callable[[dict[int, Input], Array], dict[int, Input]]
"""Given the inputs by their places among the possible ones, and the deviations of all those."""


@dataclass(frozen=True, kw_only=True)
class PooledStatistics(InputStatistics):
    """What the coordinator knows of the training rows as a whole."""

    rows: RowCounts
    mass: float
    class_weights: tuple[float, ...]
    columns: Array
    """Two rows: the mean and the standard deviation of each possible input and then each target."""
    classes: Array | None = None
    """The weight of each class."""
    decision_weights: tuple[float, ...] = ()
    """Class weights that move only the decision, where `class_weights` would weigh the rows."""
    held_out: tuple[HeldOut, ...] = ()
    marks: tuple[int, ...] = ()
    checksum: int = 0

    @property
    def noise(self) -> Noise:
        return Noise(self.rows.training, self.checksum)

    @property
    def row_weight(self) -> float:
        return self.mass / self.rows.training

    @property
    def numbers(self) -> Mask:
        """Of the inputs."""
        return np.array([item.role == "number" for item in self.encoding.inputs], bool)

    @property
    def unusual(self) -> Array:
        """For each input of a grown layer, the share of the rows that have neither a gap nor its median."""
        assert self.distributions
        quantiles, inputs = self.distributions.quantiles, self.encoding.inputs
        usual = np.mean(np.abs(quantiles - quantiles[:, [len(quantiles.T) // 2]]) < 1e-9, axis=1)
        gaps = self.columns[0, [(2 * item.column + 1) * item.of_numbers for item in inputs]] * self.numbers
        return np.asarray((1 - usual) * (1 - gaps))

    @property
    def sparse(self) -> Mask:
        """Such an input may share only a few people with another, or with a class. Every indicator is one."""
        return np.asarray((self.unusual <= 0.5) & [item.role != "code" for item in self.encoding.inputs])

    @property
    def target_means(self) -> Array:
        """Those of T, per unit of any exposure."""
        encoding, schema = self.encoding, self.encoding.schema
        means: Array = self.columns[0, -len(schema.targets) :]
        if self.classes is not None and schema.classes:
            weighted = self.classes * (self.class_weights or 1)
            means = (weighted / weighted.sum())[-schema.outputs :]
        if schema.task != "regression":
            return 2 * means - 1
        exposure = 1 if encoding.exposure is None else self.columns[0, 2 * encoding.exposure]
        return (means - encoding.target_centres) / encoding.target_spreads / exposure


def agree_on_schema(
    federation: Federation,
    columns: ColumnOptions,
    declared: tuple[str, ...] = (),
    observer: Observer = ignore,
    *,
    doubts: Doubts,
) -> Schema:
    """A numeric target's values are named only once it is known to hold classes."""

    def describe() -> dict[str, Description]:
        descriptions = federation.ask(Describe(columns), Description)
        for site, description in descriptions.items():
            doubts.add(description.doubts, site)
        return descriptions

    columns = for_events(columns) if columns.duration else columns
    inferred = columns.task is None
    if inferred and columns.positive and columns.target:
        columns = replace(columns, task="multilabel" if columns.target[1:] else "classification")
    elif inferred:
        columns = replace(columns, task=infer_task(describe(), columns))
    descriptions = describe()
    schema = agree(descriptions, columns, declared)
    if waiting := [site for site, description in descriptions.items() if description.waiting]:
        text = f"Some new rows of {listing(waiting)} are left out until more like them have come"
        observer(Notice(f"{text}, since this run less an earlier one would show those people.", warning=True))
    if inferred and is_a_scale(schema):
        columns = replace(columns, task="regression")
        schema = agree(descriptions := describe(), columns)
    if columns.duration:
        check_events(schema)
    doubts.compare_labels(descriptions, schema)
    for text in notes(descriptions, schema):
        observer(Notice(text))
    views = (c for each in descriptions.values() for c in each.columns if find_column(c.name, schema.targets))
    whole = all(column.counts or column.kind == "empty" for column in views) and not columns.positive
    if inferred and whole and (schema.task == "regression" or len(schema.classes) >= FEWEST_RATINGS):
        taken = (
            "classes. For an ordered value pass" if schema.classes else "a quantity. To confirm that, pass"
        )
        text = f"The target's whole numbers look like a count or a rating, and are taken as {taken}"
        observer(Notice(f"{text} --task regression; for a count, train with --loss poisson."))
    return schema


def pool(
    federation: Federation,
    usable: Usable,
    sums: ColumnSums,
    options: TrainingOptions,
    *,
    weighing: bool,
    coding: bool,
    sifts: Sequence[Sift] = (),
) -> PooledStatistics:
    """If `weighing`, class weights weigh the rows. If `coding`, one input stands for many levels."""
    schema, rows, mass = usable.schema, RowCounts(*map(int, sums.rows)), float(sums.present[-1])
    require(
        rows.training or not schema.options.weight,
        "Every training row has a weight of zero: check the weights.",
    )
    require(
        rows.training or options.holdout, "No row is left to train on: check --where and --holdout-after."
    )
    require(rows.training, "The holdout took every row: lower --holdout, or --group by something finer.")
    means = ratio(sums.totals, sums.present)
    means[list(usable.withheld)] = list(usable.withheld.values())
    squares = federation.total(SumDeviations(means)).squares
    deviations = np.sqrt(ratio(squares, sums.present))
    deviations[deviations <= CONSTANT * np.abs(means)] = 0

    standard, exposure = options.recipe == "standard", _exposure(schema, options.exposure)
    kept = {
        # Indicators are centred and not scaled: that would make a rare level the largest input.
        index: replace(
            item,
            mean=float(means[index]),
            centre=float(means[index]) if standard else 0.0,
            spread=float(deviations[index]) if standard and item.role == "number" else 1.0,
        )
        for index, item in enumerate(possible_inputs(schema))
        if deviations[index]
        and index not in usable.unused
        and not (item.of_numbers and item.column == exposure)
        if schema.options.missing_flags or not item.role.endswith("missing")
    }
    for sift in sifts:
        kept = sift(kept, deviations)
    kind, centre, distributions = LAYERS[options.layer], LOSSES[options.loss].centre, None
    if kind.grows:
        kept, distributions = measure(federation, schema, kept, sums.present, rows.training, coding)
        if sifts:
            kept = _filled_with_means(kept, distributions.quantiles, sums.present)
    centres, spreads = np.zeros(schema.outputs), np.ones(schema.outputs)
    if standard and schema.task == "regression" and centre:
        centres, spreads = means[-schema.outputs :], deviations[-schema.outputs :]
        spreads = np.where(spreads > 0, spreads, np.where(centres != 0, np.abs(centres), 1))
        if centre == "median":
            medians, robust_spreads = _robust_centres_and_spreads(federation, centres, spreads, mass)
            centres, spreads = np.where(
                deviations[-schema.outputs :] > 0, [medians, robust_spreads], [centres, spreads]
            )

    encoding = Encoding(
        schema, tuple(kept.values()), tuple(centres.tolist()), tuple(spreads.tolist()), exposure
    )
    if standard and schema.task == "regression":
        moments = means[-schema.outputs :], deviations[-schema.outputs :]
        encoding = replace(encoding, ranges=_natural_ranges(federation, *moments, rows.training, mass))
    variances = np.array([squares[index] / mass / item.spread**2 for index, item in kept.items()])
    if distributions:  # A wild cell sets a variance, but is clipped before any neuron sees it.
        variances = np.minimum(variances, 1.0)
    balancing = _balancing_weights(schema, sums.classes) if options.class_weight else ()
    relevant = standard and options.relevance and kind.uses_relevance
    return PooledStatistics(
        encoding=encoding,
        means=np.array([item.mean - item.centre for item in kept.values()]),
        variances=variances,
        input_factors=input_factors(federation, encoding, variances) if relevant else None,
        distributions=distributions,
        rows=rows,
        mass=mass,
        checksum=int(sums.checksum[0]),
        columns=np.array([means, deviations]),
        classes=sums.classes,
        marks=tuple(np.flatnonzero(sums.marks).tolist()),
        class_weights=balancing if weighing else (),
        decision_weights=() if weighing else balancing,
    )


def _filled_with_means(inputs: dict[int, Input], quantiles: Array, present: Array) -> dict[int, Input]:
    """Under a ridge, gaps at the median would bend the slope. This mean is of the clipped values."""
    return {
        at: replace(item, mean=item.centre + item.spread * round(float(values.mean()), 3))
        if item.role == "number" and present[at] < (1 - 1e-9) * present[-1]
        else item
        for (at, item), values in zip(inputs.items(), quantiles, strict=True)
    }


def _natural_ranges(
    federation: Federation, means: Array, deviations: Array, rows: int, mass: float
) -> tuple[tuple[float | None, float | None], ...]:
    """Zero is a floor, and 1 or 100 a ceiling, if no row passes it though a bell curve would."""
    edges = np.array([-np.finfo(float).tiny, *CEILINGS])
    gaps = ratio((edges - means[:, None]) * [-1, 1, 1], np.tile(deviations[:, None], 3))
    pressed = (gaps > 0) & (rows * ndtr(-gaps) >= 2) & (rows >= FEWEST_FOR_RANGE)
    if not pressed.any():
        return ()
    below = federation.total(CountTargets(np.where(pressed, edges, edges[0]))).below / mass
    ends = pressed & (np.abs(below - [0, 1, 1]) < 1e-10) & (below[:, :1] < 1e-10)
    return tuple((0.0 if floor else None, next(compress(CEILINGS, tops), None)) for floor, *tops in ends)


def _exposure(schema: Schema, name: str | None) -> int | None:
    if name is None:
        return None
    numbers = [feature.name for feature in schema.features if feature.kind == "number"]
    found = find_column(name, numbers)
    require(
        found, f"--exposure names {name!r}, which is not a column of numbers in use. {suggest(name, numbers)}"
    )
    return schema.numbers.index(found)


def _balancing_weights(schema: Schema, classes: Array) -> tuple[float, ...]:
    require(schema.task == "classification", "--class-weight needs a single target of classes: leave it out.")
    return tuple(ratio(np.full_like(classes, classes.sum() / np.count_nonzero(classes)), classes).tolist())


def _robust_centres_and_spreads(
    federation: Federation, means: Array, deviations: Array, mass: float
) -> tuple[Array, Array]:
    """The medians, and the median absolute deviations on the scale of a standard deviation."""

    def share_below(edges: Array) -> Array:
        return federation.total(CountTargets(edges)).below / mass

    def share_within(radii: Array) -> Array:
        upper, lower = np.hsplit(share_below(medians[:, None] + np.hstack([radii, -radii])), 2)
        within: Array = upper - lower
        return within

    # By Cantelli's inequality the median lies within one deviation of the mean.
    medians, _ = _halfway(share_below, means - 2 * deviations, means + 2 * deviations)
    radii, at_least = _halfway(share_within, np.zeros_like(means), 4 * deviations)
    # Where most rows share one value, the median deviation is zero and says nothing of the scale.
    vanishing = at_least <= 8 * deviations / MEDIAN_BINS**MEDIAN_REFINEMENTS
    return medians, np.where(vanishing, deviations, MAD_TO_DEVIATION * radii)


def _halfway(shares_at: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Where each rising share reaches a half, by interpolation, and the lower edge of that bin."""
    each = np.arange(len(low))
    for _ in range(MEDIAN_REFINEMENTS):
        edges = np.linspace(low, high, MEDIAN_BINS + 1, axis=1)
        shares = shares_at(edges)
        upper = np.clip(np.sum(shares < 0.5 - 1e-12, axis=1), 1, MEDIAN_BINS)
        start, end = edges[each, upper - 1], edges[each, upper]
        before, inside = shares[each, upper - 1], shares[each, upper] - shares[each, upper - 1]
        crowded = inside > MEDIAN_BIN_SHARE
        if not crowded.any():
            break
        low, high = np.where(crowded, start, low), np.where(crowded, end, high)
    return start + (end - start) * np.clip(ratio(0.5 - before, inside), 0, 1), start
