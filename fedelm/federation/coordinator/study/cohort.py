"""A study's first table: each column overall, by outcome and by site, with small counts hidden."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.small_cells import Counts, by_category, counted, with_levels
from fedelm.federation.coordinator.study.columns import FINENESS, measured, rounded
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.study.suppression import hidden_counts, small, with_partner
from fedelm.federation.protocol.columns import CellCounts
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.study import CountCohort
from fedelm.model.findings import FEWEST, Cohort, ColumnSummary, Exclusion, Group
from fedelm.tables.names import free_name
from fedelm.tables.schema import Schema

MOST_CLASSES = 12
"""With more, the outcome is one more category of the table, and does not divide it."""
MOST_LEVELS = 20
QUARTILES = np.array([0.25, 0.5, 0.75])
FEWEST_RANKED = 10
"""The quartiles of fewer values would list most of them."""


@dataclass(frozen=True)
class _Counted:
    name: str
    counts: Array
    """Levels x groups. The last level is that of the missing cells."""
    people: Array
    """The same, but a cell of a few people counts as so few."""
    levels: tuple[str, ...] | None = None
    number: int | None = None
    """For a column that has a mean, its place among the numbers."""
    dated: bool = False


def cohort(
    federation: Federation,
    schema: Schema,
    exclusions: tuple[Exclusion, ...],
    by_site: Scope | None = None,
) -> Cohort:
    """In the open conversation. Given its scope, each site is then tabulated in conversations of its own."""
    first, sites = federation.total(CountCohort(schema)), federation.sites if by_site else ()
    require(first.rows[0], "No row has a value for the target and a weight above 0: check --target.")
    require(
        first.groups[0] >= FEWEST,
        f"There are under {FEWEST} people, so every count would be hidden: give more.",
    )
    rows = federation.total(CountCohort(schema, in_rows=True))
    schema = with_levels(
        schema,
        rows.levels[0] * (first.levels[0] >= FEWEST),
        lambda _, rows: (rows > 0) & (np.argsort(np.argsort(-rows, kind="stable")) < MOST_LEVELS),
    )
    classes = schema.classes if len(schema.classes) <= MOST_CLASSES else ()
    overall = counted(federation, CountCohort(schema), first)
    request = _by_class(schema, overall, rows, federation.guarded) if classes else CountCohort(schema)
    asked = [
        (
            counted(federation, request) if classes else overall,
            federation.total(replace(request, in_rows=True)),
        )
    ]
    for site in sites:
        assert by_site
        among = by_site.opened(federation.alone(site))
        asked.append((counted(among, CountCohort(schema)), among.total(CountCohort(schema, in_rows=True))))
    sums, shown = asked[0][1], 1 + len(classes)

    def stacked(field: Callable[[CellCounts], Array]) -> tuple[Array, Array]:
        """The rows in each group, and the same with a few people's counted as so few."""
        rows = np.concatenate([field(own) for _, own in asked])
        people = np.concatenate([field(own.people) for own, _ in asked])
        return rows, np.where(small(people), people, rows)

    sizes, people = stacked(lambda own: np.append(own.groups[0], own.classes[: len(own.groups) - 1]))
    columns = list(_counted(schema, stacked, request.withheld, shown))
    parts = [part for part in np.split(np.arange(len(sizes)), [1, shown]) if len(part)]
    secrets = np.concatenate([with_partner(people[part]) for part in parts])
    numbers, few = stacked(lambda own: own.numbers)[0], np.concatenate([own.few for own, _ in asked])
    few[1:shown, list(request.withheld)] = True
    varied = np.concatenate([own.people.numbers[..., 2] for own, _ in asked])
    filled, wanted = numbers[..., 0], np.zeros(few.shape, bool)
    for at in (column.number for column in columns if column.number is not None):
        closed = np.concatenate([with_partner(varied[part, at], few[part, at]) for part in parts])
        wanted[:, at] = (filled[:, at] > 0) & ~closed & ~secrets

    def measure(among: Federation, groups: slice) -> Array:
        counts = filled[groups]
        if not wanted[groups].any():
            return np.full((*counts.shape, 5), np.nan)
        among = by_site.opened(among) if by_site else among
        found = measured(among, schema, counts, wanted[groups], counts >= FEWEST_RANKED, QUARTILES)
        return np.dstack([found.means, found.deviations, found.quantiles])

    figures = np.vstack(
        [
            measure(federation, slice(shown)),
            *(measure(federation.alone(site), slice(at, at + 1)) for at, site in enumerate(sites, shown)),
        ]
    )
    hidden = [np.hstack(hidden_counts([column.people[:, part] for part in parts])) for column in columns]
    groups = [
        Group(
            by="all" if not at else "outcome" if at < shown else "site",
            name=name,
            rows=None if secret else int(sizes[at]),
            columns=tuple(
                _summary(column, at, mask[:, at] | secret, figures[at])
                for column, mask in zip(columns, hidden, strict=True)
                if not (0 < at < shown and column.name in schema.targets)
            ),
        )
        for at, (name, secret) in enumerate(zip(("All", *classes, *sites), secrets, strict=True))
    ]
    return Cohort(
        site_names=federation.sites,
        targets=schema.targets,
        groups=tuple(groups),
        skipped_rows=_unless_small(sums.rows[2]),
        exclusions=tuple(replace(each, rows=each.rows and _unless_small(each.rows)) for each in exclusions),
    )


def _by_class(schema: Schema, overall: Counts, rows: CellCounts, guarded: bool) -> CountCohort:
    """Cells that the table hides are counted together, since their counts by class would give outcomes."""

    def together(counts: Array) -> Array:
        hidden = with_partner(counts)
        return np.where(hidden, hidden.argmax(), np.arange(len(counts)))

    people, levels = overall.people, list[int]()
    gaps, rare = people.numbers[0, :, 1], small(people.numbers[0, :, 3:]) & guarded
    rest = rows.numbers[0, :, 0] - rows.numbers[0, :, 3:].sum(axis=1)
    # A class's size less its values gives its gaps, and less its common codes a rare one.
    few = overall.few[0] | (guarded & (small(gaps) | small(rest) | (rare.any(axis=1) & (rest < FEWEST))))
    for cells in by_category(schema, people.levels[0]):
        levels += (len(levels) + together(cells)).tolist()
    return CountCohort(
        schema,
        False,
        tuple(together(people.classes).tolist()),
        tuple(levels),
        tuple(np.flatnonzero(few).tolist()),
        tuple((int(number), CODES[code]) for number, code in np.argwhere(rare)),
    )


def _counted(
    schema: Schema, stacked: Callable[..., tuple[Array, Array]], withheld: tuple[int, ...], shown: int
) -> Iterator[_Counted]:
    """The targets, and then the features in their order."""
    numbers, levels = np.array(stacked(lambda own: own.numbers)), np.array(stacked(lambda own: own.levels))

    def number(name: str, place: int, measurable: bool = True) -> _Counted:
        cells = numbers[:, :, place].transpose(0, 2, 1)
        if place in withheld:
            cells[1, :, 1:shown] = 1
        used = np.flatnonzero(cells[0, 3:, 0])
        if measurable and len(used) in (1, 2) and cells[0, 3:, 0].sum() == cells[0, 0, 0]:
            # The mean of two codes would give their counts away.
            rows, people = cells[:, [*(3 + used), 1]]
            return _Counted(name, rows, people, tuple(map(str, np.take(CODES, used))))
        return _Counted(name, cells[0, :2], cells[1, :2], number=place if measurable else None)

    if schema.classes:

        def by_class(own: CellCounts) -> Array:
            counts = np.vstack([own.classes, np.diag(own.classes)[: len(own.groups) - 1]])
            return np.pad(counts, ((0, 0), (0, 1)))

        rows, people = stacked(by_class)
        yield _Counted(schema.targets[0], rows.T, people.T, schema.classes)
    else:
        yield from (number(name, at) for at, name in enumerate(schema.targets, len(schema.numbers)))
    place, categories = 0, iter(by_category(schema, levels))
    for feature in schema.features:
        if feature.kind == "category":
            yield _category(feature.name, feature.levels, next(categories).transpose(2, 0, 1))
        else:
            dated = "year" in feature.parts
            at = place + (feature.parts.index("year") if dated else 0)
            yield replace(number(feature.name, at, dated or not feature.parts), dated=dated)
            place += len(feature.parts) or 1


def _category(name: str, levels: tuple[str, ...], cells: Array) -> _Counted:
    """Given cells x (rows, people) x groups."""
    names = (*levels, free_name("(other)", levels))[: len(levels) + bool(cells[-2].any())]
    kept = cells[[*range(len(names)), -1]]
    return _Counted(name, kept[:, 0], kept[:, 1], names)


def _summary(column: _Counted, group: int, hidden: Mask, figures: Array) -> ColumnSummary:
    cells = column.counts[:, group]
    *counts, missing = (None if secret else int(count) for count, secret in zip(cells, hidden, strict=True))
    summary = ColumnSummary(
        name=column.name,
        missing=missing,
        missing_share=None if missing is None or not cells.any() else missing / int(cells.sum()),
        levels=None if column.levels is None else dict(zip(column.levels, counts, strict=True)),
        dated=column.dated,
    )
    if column.number is None or np.isnan((own := figures[column.number])[0]):
        return summary
    # The exact mean of whole numbers would give their count away.
    mean, sd = (rounded(own[:2], own[1:2] / FINENESS) if hidden.any() else own[:2]).tolist()
    return replace(summary, mean=mean, sd=sd, quartiles=None if np.isnan(own[2]) else tuple(own[2:].tolist()))


def _unless_small(count: float) -> int | None:
    return None if small(np.array(count)) else int(count)
