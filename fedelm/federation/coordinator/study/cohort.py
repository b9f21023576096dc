"""A study's first table: each column overall, by outcome and by site, with small counts hidden."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.columns import FINENESS, measured, rounded
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.study.suppression import (
    few_values,
    hidden_counts,
    small,
    uncoded,
    with_partner,
)
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.study import Tabulate, Tabulated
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
    levels: tuple[str, ...] | None = None
    number: int | None = None
    """For a column that has a mean, its place among those of `Tabulate`."""
    dated: bool = False


def cohort(
    federation: Federation,
    schema: Schema,
    exclusions: tuple[Exclusion, ...],
    by_site: Scope | None = None,
) -> Cohort:
    """In the open conversation. Given its scope, each site is then tabulated in conversations of its own."""
    request = Tabulate(schema, by_class=True)
    sums, sites = federation.total(request), federation.sites if by_site else ()
    require(sums.rows[0], "No row has a value for the target and a weight above 0: check --target.")
    require(
        sums.rows[0] >= FEWEST, f"There are under {FEWEST} rows, so every count would be hidden: give more."
    )
    own = [by_site.opened(federation.alone(site)).total(request) for site in sites] if by_site else []
    classes = schema.classes if len(schema.classes) <= MOST_CLASSES else ()
    shown = 1 + len(classes)
    columns = list(_counted(schema, sums, own, shown))
    sizes = np.array([*sums.rows[:shown], *(each.rows[0] for each in own)])
    parts = [part for part in np.split(np.arange(len(sizes)), [1, shown]) if len(part)]

    def by_part(rule: Callable[[Array], Mask], counts: Array) -> Mask:
        return np.concatenate([rule(counts[part]) for part in parts])

    filled, wanted = np.zeros((len(sizes), request.shape[1])), np.zeros((len(sizes), request.shape[1]), bool)
    cells = np.concatenate([sums.filled[:shown], *(each.filled[:1] for each in own)])
    few, varied = few_values(cells), uncoded(cells)
    for at in (column.number for column in columns if column.number is not None):
        filled[:, at] = cells[:, at, 0]
        closed = np.concatenate([with_partner(varied[part, at], few[part, at]) for part in parts])
        wanted[:, at] = (filled[:, at] > 0) & ~closed
    wanted &= ~by_part(with_partner, sizes)[:, None]

    def measure(among: Federation, groups: slice) -> Array:
        counts = filled[groups]
        if not wanted[groups].any():
            return np.full((*counts.shape, 5), np.nan)
        asked = replace(request, by_class=len(counts) > 1)
        among = by_site.opened(among) if by_site else among
        found = measured(among, asked, counts, wanted[groups], counts >= FEWEST_RANKED, QUARTILES)
        return np.dstack([found.means, found.deviations, found.quantiles])

    figures = np.vstack(
        [
            measure(federation, slice(shown)),
            *(measure(federation.alone(site), slice(at, at + 1)) for at, site in enumerate(sites, shown)),
        ]
    )
    hidden = [np.hstack(hidden_counts([column.counts[:, part] for part in parts])) for column in columns]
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
        for at, (name, secret) in enumerate(
            zip(("All", *classes, *sites), by_part(with_partner, sizes), strict=True)
        )
    ]
    return Cohort(
        site_names=federation.sites,
        targets=schema.targets,
        groups=tuple(groups),
        skipped_rows=_unless_small(sums.rows[-1]),
        exclusions=tuple(replace(each, rows=_unless_small(each.rows or 0)) for each in exclusions),
    )


def _counted(schema: Schema, sums: Tabulated, own: list[Tabulated], shown: int) -> Iterator[_Counted]:
    """The targets, and then the features in their order."""

    def stacked(field: str) -> Array:
        return np.concatenate([getattr(sums, field)[:shown], *(getattr(each, field)[:1] for each in own)])

    sizes, filled, levels = stacked("rows"), stacked("filled"), stacked("levels").T

    def number(name: str, place: int, measurable: bool = True) -> _Counted:
        given, coded = filled[:, place, 0], filled[:, place, 1:].T
        used = coded[:, 0] > 0
        if measurable and used.sum() in (1, 2) and coded[:, 0].sum() == given[0]:
            # The mean of two codes would give their counts away.
            codes = tuple(map(str, np.compress(used, CODES)))
            return _Counted(name, np.vstack([coded[used], sizes - given]), codes)
        return _Counted(name, np.array([given, sizes - given]), number=place if measurable else None)

    if schema.classes:
        by_class = np.array([sums.rows[1:-1], *(each.rows[1:-1] for each in own)]).T
        within = np.diag(by_class[:, 0])[:, : shown - 1]
        counts = np.vstack([np.hstack([by_class[:, :1], within, by_class[:, 1:]]), 0 * sizes])
        yield _Counted(schema.targets[0], counts, schema.classes)
    else:
        yield from (number(name, at) for at, name in enumerate(schema.targets, len(schema.numbers)))
    place = start = 0
    for feature in schema.features:
        if feature.kind == "category":
            end = start + len(feature.levels) + 2
            yield _category(feature.name, feature.levels, levels[start:end])
            start = end
        else:
            dated = "year" in feature.parts
            at = place + (feature.parts.index("year") if dated else 0)
            yield replace(number(feature.name, at, dated or not feature.parts), dated=dated)
            place += len(feature.parts) or 1


def _category(name: str, levels: tuple[str, ...], counts: Array) -> _Counted:
    """Rare levels are not even named."""
    totals = counts[: len(levels), 0]
    kept = (totals >= FEWEST) & (np.argsort(np.argsort(-totals, kind="stable")) < MOST_LEVELS)
    names = [level for level, keep in zip(levels, kept, strict=True) if keep]
    named = counts[: len(levels)][kept]
    if (other := counts[:-1].sum(axis=0) - named.sum(axis=0)).any():
        names, named = [*names, free_name("(other)", names)], np.vstack([named, other])
    return _Counted(name, np.vstack([named, counts[-1]]), tuple(names))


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
