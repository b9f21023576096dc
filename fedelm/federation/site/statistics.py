"""A site's answers to the requests for the statistics of its columns."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import InputError, require
from fedelm.features.statistics import ColumnStatistics, weight_below
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.exact import WIDE
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.site.epoch import Epoch, after, check, handle
from fedelm.tables import hashing
from fedelm.tables.account import counted
from fedelm.tables.names import LISTED
from fedelm.tables.schema import Rows, usable


def _warn(epoch: Epoch, texts: Iterator[str]) -> None:
    for text in islice(texts, LISTED):
        epoch.warn(text)
    if more := len(list(texts)):
        epoch.warn(f"The same goes for {counted(more, 'more column')}.")


def _pass(request: m.ColumnPass, epoch: Epoch) -> tuple[ColumnStatistics, Array, float]:
    """With the counts of training, held-out and skipped rows, and their checksum."""
    check(0 <= request.holdout < 1)
    same = m.ColumnPass(request.schema, request.holdout)
    if epoch.passed and epoch.passed[0] == same:
        return epoch.passed[1:]
    statistics = ColumnStatistics(request.schema, CODES if isinstance(request, m.CountCells) else ())
    counts, with_weight = np.zeros(3), np.zeros(2)
    checksum, weightless = 0, False
    for rows in epoch.rows(request.schema):
        sound, held = usable(rows, request.schema), rows.draw < request.holdout
        weightless |= not rows.weights[sound].all()
        sound &= held | (rows.weights > 0)
        counts += np.sum(sound & ~held), np.sum(sound & held), np.sum(~sound)
        with_weight += np.bincount(held[sound & (rows.weights > 0)], minlength=2)
        with np.errstate(over="ignore", invalid="ignore"):
            statistics.add(rows[sound & ~held])
        checksum += hashing.checksum(rows.draw, rows.targets)
    require(
        counts[:2].any() or weightless or epoch.divide or epoch.source().tables[0].sieve,
        f"No row of {epoch.source().name} has a usable value for {', '.join(request.schema.targets)}: "
        "fill in the target, or train without this site.",
    )
    for name, value in statistics.too_large(WIDE.limit):
        raise InputError(
            f"{epoch.source().name}, column {name!r}: a value is too large to learn from. If it is a code "
            f"for a missing cell, pass --missing '{name}=VALUE'; otherwise give the column in a larger unit.",
            detail=f"The most extreme is {value!r}.",
        )
    epoch.passed, epoch.rows_with_weight = (same, statistics, counts, float(checksum)), with_weight
    return epoch.passed[1:]


@handle.register
def _count_cells(request: m.CountCells, epoch: Epoch) -> m.CellCounts:
    statistics, counts, _ = _pass(request, epoch)
    epoch.summed = None
    return m.CellCounts(counts, statistics.class_rows, statistics.cells[: request.columns * request.cells])


@handle.register
def _sum_columns(request: m.SumColumns, epoch: Epoch) -> m.ColumnSums:
    check(all(0 <= place < 2 * len(request.schema.numbers) for place in request.withheld))
    statistics, counts, checksum = _pass(request, epoch)
    statistics.empty(list(request.withheld))
    _warn(epoch, statistics.wild_values())
    epoch.passed, epoch.summed = None, (request, statistics)
    totals = statistics.present * statistics.means
    return m.ColumnSums(
        counts,
        statistics.present,
        totals,
        statistics.classes,
        statistics.magnitudes,
        np.array([checksum]),
    )


@handle.register
def _sum_deviations(request: m.SumDeviations, epoch: Epoch) -> m.Deviations:
    statistics = after(epoch.summed)[1]
    check((2, *request.means.shape) == request.magnitudes.shape == statistics.magnitudes.shape)
    if statistics.present[-1]:
        _warn(epoch, statistics.out_of_scale(request.magnitudes))
    return m.Deviations(statistics.squares_about(request.means))


@handle.register
def _count_targets(request: m.CountTargets, epoch: Epoch) -> m.TargetCounts:
    check(len(request.edges) == len(after(epoch.summed)[0].schema.targets))
    below = (weight_below(rows, request.edges) for rows in epoch.training_rows())
    return m.TargetCounts(sum(below, request.blank().below))


@handle.register
def _count_cases(request: m.CountCases, epoch: Epoch) -> m.CaseCounts:
    check(request.classes == len(after(epoch.summed)[0].schema.classes))
    sums = request.blank()
    for rows in epoch.training_rows():
        np.add.at(sums.histograms, (rows.targets[:, 0].astype(np.intp), case_bins(rows)), rows.weights)
    return sums


@handle.register
def _sum_classes(request: m.SumClasses, epoch: Epoch) -> m.ClassSums:
    check(request.encoding.schema == after(epoch.summed)[0].schema)
    sums = request.blank()
    for rows in epoch.training_rows():
        groups = np.take(request.groups, rows.targets[:, 0].astype(np.intp))
        members = groups == np.arange(len(sums.totals))[:, None]
        sums.totals[:] += (members * rows.weights) @ request.encoding.features(rows)
    return sums


def case_bins(rows: Rows) -> Indices:
    """The draw's leading digits choose the holdout and the folds, so later ones choose the bin."""
    return (rows.draw * m.CASE_BINS**2).astype(np.intp) % m.CASE_BINS
