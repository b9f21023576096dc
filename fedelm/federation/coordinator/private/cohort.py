"""A study's first table from noisy histograms. Noise takes the place of hiding small counts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Observer, Stage
from fedelm.federation.coordinator.private.histograms import Histograms, histograms
from fedelm.federation.coordinator.private.intervals import estimate, ratio, redrawn
from fedelm.federation.coordinator.private.network import moments
from fedelm.federation.coordinator.private.spending import Measured, Spender
from fedelm.federation.coordinator.study.cohort import MOST_CLASSES, QUARTILES
from fedelm.model.findings import Cohort, ColumnSummary, Group
from fedelm.model.pooling import NORMAL_95
from fedelm.model.private import Interval
from fedelm.tables.names import free_name
from fedelm.tables.private.declared import ranges_of
from fedelm.tables.schema import Schema

COUNTING = (0.1, 0.1, 0.8)
SURE = 2.5
"""A count stands out from its noise at this many deviations."""


def describe(spender: Spender, observer: Observer) -> Cohort:
    observer(Stage("Counting, with noise"))
    schema = spender.schema
    classes = schema.classes if len(schema.classes) <= MOST_CLASSES else ()
    counted = histograms(spender, COUNTING, len(classes) or 1)
    values, noise = counted.counts.values, counted.counts.noise
    everyone = Measured(values.sum(axis=0, keepdims=True), noise * len(values) ** 0.5)
    parts = [everyone, *(Measured(values[at : at + 1], noise) for at in range(len(classes)))]
    groups = []
    for at, (name, counts) in enumerate(zip(("All", *classes), parts, strict=True)):
        own = replace(counted, counts=counts)
        columns = _columns(schema, own, everyone)
        groups.append(
            Group(
                by="outcome" if at else "all",
                name=name,
                rows=_count(own.rows.values[0]),
                columns=tuple(each for each in columns if not (at and each.name in schema.targets)),
                margin=NORMAL_95 * counts.noise,
            )
        )
    return Cohort(
        site_names=spender.federation.sites,
        targets=schema.targets,
        groups=tuple(groups),
        skipped_rows=None,
        privacy=spender.guarantee,
    )


def _columns(schema: Schema, counted: Histograms, everyone: Measured) -> Iterator[ColumnSummary]:
    """The targets, and then the features in their order."""
    basis, values, rows = counted.basis, counted.counts.values[0], float(counted.rows.values[0])
    wholes = [whole for *_, whole in ranges_of(schema)]

    def count(value: float) -> int:
        return _count(min(value, rows))

    def gaps(name: str, missing: float) -> ColumnSummary:
        share = float(np.clip(missing / rows, 0, 1)) if rows > 0 else None
        return ColumnSummary(name=name, missing=count(missing), missing_share=share)

    def number(name: str, place: int, measurable: bool = True) -> ColumnSummary:
        knots, cells = basis.knots[place], values[basis.columns[place]]
        summary = gaps(name, 0 if name in schema.targets else cells[-1])
        exact = wholes[place] and bool(np.all(np.diff(knots) == 1))
        if exact and len(knots) <= 2:
            return replace(
                summary, levels=dict(zip(map("{:g}".format, knots), map(count, cells), strict=False))
            )
        return (
            _measured(summary, knots, Measured(cells[:-1], counted.counts.noise), exact)
            if measurable
            else summary
        )

    def category(name: str, levels: tuple[str, ...], place: int) -> ColumnSummary:
        cells = basis.columns[len(basis.knots) + place]
        counts, target = values[cells], name in schema.targets
        named: dict[str, int | None] = dict(zip(levels, map(count, counts), strict=False))
        if not target and everyone.values[0, cells][-2] > SURE * everyone.noise:
            named[free_name("(not in the dictionary)", levels)] = count(counts[-2])
        return replace(gaps(name, 0 if target else counts[-1]), levels=named)

    if schema.classes:
        yield category(schema.targets[0], schema.classes, len(schema.categories))
    else:
        yield from (number(name, at) for at, name in enumerate(schema.targets, len(schema.numbers)))
    place = 0
    for feature in schema.features:
        if feature.kind == "category":
            yield category(feature.name, feature.levels, schema.categories.index(feature))
            continue
        if "year" in feature.parts:
            yield replace(number(feature.name, place + feature.parts.index("year")), dated=True)
        else:
            yield number(feature.name, place, not feature.parts)
        place += len(feature.parts) or 1


def _measured(summary: ColumnSummary, knots: Array, counts: Measured, exact: bool) -> ColumnSummary:
    """Unless the values are `exact`ly the knots, each was shared between two, which kept its mean."""
    (drawn,) = redrawn(counts)
    shares = ratio(drawn, drawn.sum(axis=1, keepdims=True))
    means = shares @ knots
    squares = np.sum(shares * (knots - means[:, None]) ** 2, axis=1)
    most = float(np.ptp(knots)) ** 2 / 4
    # Sharing adds to a value's square: from nothing, at a knot, to a quarter of the gap's square.
    gaps = np.pad(np.diff(knots) * (not exact), 1)
    added = shares @ np.maximum(gaps[:-1], gaps[1:]) ** 2 / 4
    mean = estimate(means, knots[0], knots[-1])
    lower, upper = estimate(squares - added, 0, most), estimate(squares, 0, most)
    if not (mean and lower and upper):
        return replace(summary, intervals={})
    least, largest = sorted((lower[1][0], upper[1][1]))
    # Noise in the empty cells far out would swamp both figures, so it widens only their intervals.
    sure = np.flatnonzero(counts.values >= min(SURE * counts.noise, counts.values.max()))
    inside = slice(max(sure[0] - 1, 0), sure[-1] + 2)
    weights = np.maximum(counts.values[inside], 0)
    centre, spread = moments(knots[inside], weights)
    typical = np.clip(
        spread**2 - np.average((gaps[:-1] * gaps[1:])[inside], weights=weights) / 6, least, largest
    )
    quartiles = [_quantile(knots, counts, share, exact) for share in QUARTILES]
    return replace(
        summary,
        mean=float(np.clip(centre, *mean[1])),
        sd=float(typical**0.5),
        quartiles=tuple(value for value, _ in quartiles),
        intervals={"mean": mean[1], "sd": (least**0.5, largest**0.5)}
        | {name: ends for name, (_, ends) in zip(("q1", "median", "q3"), quartiles, strict=True)},
    )


def _quantile(knots: Array, counts: Measured, share: float, exact: bool) -> tuple[float, Interval]:
    """The counts up to a knot hold all the values up to it, and none from the next knot on."""
    below = np.arange(1, len(knots) + 1)
    excess = np.cumsum(counts.values) - share * counts.values.sum()
    reach = NORMAL_95 * counts.noise * np.sqrt(below * (1 - share) ** 2 + below[::-1] * share**2 - share**2)
    last = len(knots) - 1
    first_possible = int(np.argmax(excess + reach >= 0))
    last_possible = int(np.flatnonzero(np.append(True, (excess - reach < 0)[:-1]))[-1])
    slack = int(not exact)
    low, high = knots[max(first_possible - slack, 0)], knots[min(last_possible + slack, last)]
    rising = np.maximum.accumulate(excess)
    if exact:
        value = knots[min(int(np.searchsorted(rising, 0)), last)]
    else:
        ends = np.concatenate([knots[:1], (knots[:-1] + knots[1:]) / 2, knots[-1:]])
        value = np.interp(0, np.maximum.accumulate(np.append(-share * counts.values.sum(), excess)), ends)
        # More than half of the rows in an outer cell lie at its bound, or close to it.
        value = knots[0] if counts.values[0] > max(share, 0.5) * counts.values.sum() else value
    return float(np.clip(value, low, high)), (float(low), float(high))


def _count(value: float) -> int:
    return max(round(value), 0)
