"""A site's answers to the requests that describe and sum its columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.errors import InputError, require
from fedelm.features.statistics import ColumnStatistics, weight_below
from fedelm.federation.protocol.columns import (
    CASE_BINS,
    MARKS,
    CaseCounts,
    ClassSums,
    ColumnSums,
    CountCases,
    CountTargets,
    Describe,
    Deviations,
    SumClasses,
    SumColumns,
    SumDeviations,
    TargetCounts,
)
from fedelm.federation.protocol.exact import WIDE
from fedelm.federation.site.censoring import follow_up
from fedelm.federation.site.dependence import marks_of
from fedelm.federation.site.served_rows import waiting_rows
from fedelm.federation.site.site import ByTime, Filtered, Site, answers, check
from fedelm.federation.site.spool import Spool
from fedelm.noise import CLASS_SUMS, Blur, Noise, Source, hashed
from fedelm.optim.folds import SLICES, Folds
from fedelm.optim.risk_sets import nelson_aalen
from fedelm.tables import hashing
from fedelm.tables.description import Description
from fedelm.tables.inference.survey import Survey, survey
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Rows, Schema, in_blocks, summed, usable

LONG_SERIES, STRETCHES = 5000, 7
"""In a series of so many rows, a fold is so many stretches of time, or one season alone would judge."""


@dataclass(frozen=True)
class Described:
    options: ColumnOptions
    survey: Survey


@dataclass
class Training:
    """The columns and the training rows, as `SumColumns` has fixed them."""

    site: Site
    request: SumColumns
    statistics: ColumnStatistics
    _source: Source | None = None

    @property
    def schema(self) -> Schema:
        return self.request.schema

    @property
    def holdout(self) -> float:
        return self.request.holdout

    def rows(self) -> Iterator[Rows]:
        if not self.schema.options.duration:
            return self._rows()
        return (replace(rows, baselines=self._baseline(rows.durations)) for rows in self._rows())

    @cached_property
    def _baseline(self) -> Callable[[Array], Array]:
        return nelson_aalen(*follow_up(self._rows())[:3])

    def _rows(self) -> Iterator[Rows]:
        steps = (np.array(self.request.folds) - np.arange(SLICES)) * (1 - self.holdout) / SLICES
        long = self.site.facts.training_rows >= LONG_SERIES and self.site.units(self.schema).time
        for block in self.site.rows(self.schema):
            rows = block[summed(block, self.schema) & (block.draw >= self.holdout)]
            if long and not steps.any():
                rows = replace(
                    rows, draw=self.holdout + (rows.draw - self.holdout) * STRETCHES % (1 - self.holdout)
                )
            yield from in_blocks(
                replace(rows, draw=rows.draw + steps[Folds.CROSS.part_of(rows.draw, self.holdout)])
            )

    @cached_property
    def spool(self) -> Spool:
        """The same rows, parsed only once, for work that makes many passes."""
        return Spool(self.schema, self.rows())

    def noise(self, noise: Noise) -> Source:
        if not (self._source and self._source.noise == noise):
            seeds = [noise.seeds(keys_of(rows)) for rows in self.spool.blocks()]
            self._source = Source(noise, np.concatenate([np.zeros(0, np.uint64), *seeds]))
        return self._source

    def blur(self, blur: Blur | None, label: tuple[int, ...], total: Array) -> None:
        if blur:
            self.noise(blur.noise).add(label, total, blur.sizes)


@answers(Describe)
def describe(request: Describe, site: Site) -> Description:
    options, task = replace(request.columns, task=None), request.columns.task
    if not (earlier := site.find(Described)) or earlier.options != options:
        site.keep(Described(options, survey(site.source, options, site.disclosure, on_rows=site.on_rows)))
    found = site[Described].survey
    description, site.facts.rows = found.describe(task), found.rows
    site.inform(found.source.account(), *(found.outcomes() if task else ()))
    site.warn(*found.source.unread)  # They may hold rows, which a Python caller too should hear.
    site.inform(*found.notes())
    description = replace(description, doubts=site.tell(found.doubts(task), options.accept))
    return replace(description, waiting=waiting_rows(site.source) is not None)


@answers(SumColumns)
def _sum_columns(request: SumColumns, site: Site) -> ColumnSums:
    check(all(0 <= at < 2 * len(request.schema.numbers) for at in request.withheld))
    check(len(request.folds) == SLICES and all(0 <= fold < SLICES for fold in request.folds))
    split, statistics = (request.schema, request.holdout), ColumnStatistics(request.schema)
    counts, with_weight = np.zeros(3), np.zeros(2)
    checksum, weightless = 0, False
    for rows in site.rows(*split):
        sound, held = usable(rows, request.schema), rows.draw < request.holdout
        weightless |= not rows.weights[sound].all()
        sound &= held | (rows.weights > 0)
        counts += np.sum(sound & ~held), np.sum(sound & held), np.sum(~sound)
        with_weight += np.bincount(held[sound & (rows.weights > 0)], minlength=2)
        with np.errstate(over="ignore", invalid="ignore"):
            statistics.add(rows[sound & ~held])
        checksum += hashing.checksum(rows.draw, rows.targets)
    require(
        counts[:2].any() or weightless or request.schema.complete or site.find(ByTime) or site.find(Filtered),
        f"No row of {site.source.name} has a usable value for {', '.join(request.schema.targets)}: "
        "fill in the target, or train without this site.",
    )
    for name, value in statistics.too_large(WIDE.limit):
        raise InputError(
            f"{site.source.name}, column {name!r}: a value is too large to learn from. If it is a code "
            f"for a missing cell, pass --missing '{name}=VALUE'; otherwise give the column in a larger unit.",
            detail=f"The most extreme is {value!r}.",
        )
    site.facts.rows, site.facts.training_rows, site.facts.split = with_weight.sum(), with_weight[0], split
    statistics.empty(list(request.withheld))
    site.keep(Training(site, request, statistics))
    totals = statistics.present * statistics.means
    return ColumnSums(
        counts,
        statistics.present,
        totals,
        statistics.classes,
        statistics.magnitudes,
        np.array([1.0 * checksum]),
        np.bincount(marks_of(site.rows(request.schema)), minlength=MARKS).astype(float),
    )


@answers(SumDeviations)
def _sum_deviations(request: SumDeviations, site: Site) -> Deviations:
    statistics = site[Training].statistics
    check(request.means.shape == statistics.means.shape)
    return Deviations(statistics.squares_about(request.means))


@answers(CountTargets)
def _count_targets(request: CountTargets, site: Site) -> TargetCounts:
    check(len(request.edges) == len(site[Training].schema.targets))
    below = (weight_below(rows, request.edges) for rows in site[Training].rows())
    return TargetCounts(sum(below, request.blank().below))


@answers(CountCases)
def _count_cases(request: CountCases, site: Site) -> CaseCounts:
    check(request.classes == len(site[Training].schema.classes))
    sums = request.blank()
    for rows in filter(len, site[Training].rows()):
        # Copies of a row are drawn apart, and are still one case.
        inputs = hashing.draw([*hashing.number_tokens(np.hstack([rows.numbers, rows.levels])).T])
        bins = case_bins(np.where(rows.person > 0, rows.person, inputs))
        np.add.at(sums.histograms, (rows.targets[:, 0].astype(np.intp), bins), rows.weights)
    return sums


@answers(SumClasses)
def _sum_classes(request: SumClasses, site: Site) -> ClassSums:
    check(request.encoding.schema == site[Training].schema)
    sums, limits = request.blank(), np.inf if request.limits is None else request.limits
    for rows in site[Training].rows():
        groups = np.take(request.groups, rows.targets[:, 0].astype(np.intp))
        members = groups == np.arange(len(sums.totals))[:, None]
        sums.totals[:] += (members * rows.weights) @ request.encoding.features(rows).clip(-limits, limits)
    site[Training].blur(request.blur, (CLASS_SUMS,), sums.totals)
    return sums


def keys_of(rows: Rows) -> Whole:
    """A hash of each row, which nobody outside can know. Copies within a unit get different ones."""
    keys = hashed(rows.draw, *rows.targets.T, *rows.numbers.T, *rows.levels.T)
    order, copies = np.argsort(keys, kind="stable"), np.empty(len(keys))
    copies[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return np.asarray(keys ^ hashed(copies))


def case_bins(draws: Array) -> Indices:
    """A draw's leading digits choose the holdout and the folds, so later ones choose the bin."""
    return (draws * CASE_BINS**2).astype(np.intp) % CASE_BINS
