"""A site's answers to the requests that choose among its rows, or divide them by time."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedelm.errors import InputError
from fedelm.federation.protocol.study import ChooseRows, Chosen, Divided, SplitByTime
from fedelm.federation.site.epoch import Epoch, check, handle
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES
from fedelm.tables.conditions import Condition
from fedelm.tables.names import find_column, suggest
from fedelm.tables.schema import Rows
from fedelm.tables.sieve import Sieve, beyond
from fedelm.tables.table import Chunk


@handle.register
def _choose_rows(request: ChooseRows, epoch: Epoch) -> Chosen:
    source, sums = epoch.source(), request.blank()
    check(_untouched(epoch) and not (source.tables[0].sieve or epoch.divide))
    request = replace(
        request, conditions=tuple(_as_spelled(each, "--where", epoch) for each in request.conditions)
    )
    sieve = Sieve(request.conditions, request.columns)
    for chunk in source.chunks(epoch.on_rows):
        sums.rows[:] -= np.diff([len(left.batch) for left in sieve.stages(chunk)], append=0)
        sums.known[:] += [sieve.meets(chunk, label).sum() for label in request.labels]
    sums.known[:] = sums.known >= FEWEST
    epoch.source = partial(
        replace, source, tables=tuple(replace(each, sieve=sieve) for each in source.tables)
    )
    if not sums.rows[-1]:
        epoch.warn("None of its rows meets --where, so it adds nothing.")
    return sums


@handle.register
def _split_by_time(request: SplitByTime, epoch: Epoch) -> Divided:
    check(_untouched(epoch))
    request, sums = (
        replace(request, later=_as_spelled(request.later, "--holdout-after", epoch)),
        request.blank(),
    )
    for chunk in epoch.source().chunks(epoch.on_rows):
        after = beyond(chunk, request.later, request.columns)
        sums.rows[:] += np.sum(after <= 0), np.sum(after > 0), np.sum(np.isnan(after))
        sums.recent[:] += np.searchsorted(np.sort(-after[after <= 0]), request.spans, "right")
    epoch.divide = partial(_in_time_order, request)
    return sums


def _untouched(epoch: Epoch) -> bool:
    """Sums over two sets of rows must not mix in one training."""
    return not (epoch.described or epoch.passed or epoch.summed or epoch.kept)


def _in_time_order(request: SplitByTime, chunk: Chunk, rows: Rows) -> Rows:
    """Draws that put each row where its time says: one below zero is held out, and the first fifth validates.

    Within its part, a row's draw is still its hash. A row without a time loses its target, and so is skipped.
    """
    after, periods, draw = beyond(chunk, request.later, request.columns), request.periods, rows.draw
    if periods:
        period = np.searchsorted(request.spans[:periods], -after)
        draw = np.where(period < periods, (period + draw) / periods, 1 + (SLICES - 1) * draw) / SLICES
    targets = np.where(np.isnan(after)[:, None], np.nan, rows.targets)
    return replace(rows, draw=np.where(after > 0, rows.draw - 1, draw), targets=targets)


def _as_spelled(condition: Condition, option: str, epoch: Epoch) -> Condition:
    source = epoch.source()
    if (column := find_column(condition.column, source.columns)) is None:
        raise InputError(
            f"{source.name} has no column {condition.column!r}, which {option} names. Check its name.",
            detail=suggest(condition.column, source.columns),  # The site's rules may hide those names.
        )
    return replace(condition, column=column)
