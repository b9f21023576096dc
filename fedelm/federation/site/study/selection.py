"""A site's answers to the requests that choose among its rows, or divide them by time."""

from dataclasses import replace
from functools import partial

import numpy as np

from fedelm.errors import InputError
from fedelm.federation.protocol.study import ChooseRows, Chosen, Divided, SplitByTime
from fedelm.federation.site.scoring import Scored
from fedelm.federation.site.site import ByTime, Filtered, Parsed, Site, answers, check
from fedelm.federation.site.statistics import Described, Training
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES
from fedelm.tables.conditions import Condition
from fedelm.tables.derived import with_derived
from fedelm.tables.names import find_column, suggest
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Rows
from fedelm.tables.sieve import Sieve, beyond
from fedelm.tables.table import Chunk


@answers(ChooseRows)
def _choose_rows(request: ChooseRows, site: Site) -> Chosen:
    source, sums, asked = site.source, request.blank(), request.conditions
    check(_untouched(site) and not (site.facts.chosen or site.facts.timed))
    request = replace(
        request,
        conditions=tuple(_as_spelled(each, "--where", site, request.columns) for each in request.conditions),
    )
    sieve = Sieve(request.conditions, request.columns)
    for chunk in source.chunks(site.on_rows):
        sums.rows[:] -= np.diff([len(left.batch) for left in sieve.stages(chunk)], append=0)
        sums.known[:] += [sieve.meets(chunk, label).sum() for label in request.labels]
    sums.known[:] = sums.known >= FEWEST
    tables = tuple(replace(each, sieve=sieve) for each in source.tables)
    site.keep(Filtered(replace(source, tables=tables), asked))
    site.facts.chosen = True
    if not sums.rows[-1]:
        site.warn("None of its rows meets --where, so it adds nothing.")
    return sums


@answers(SplitByTime)
def _split_by_time(request: SplitByTime, site: Site) -> Divided:
    check(_untouched(site))
    asked, sums = request.later, request.blank()
    request = replace(request, later=_as_spelled(asked, "--holdout-after", site, request.columns))
    for chunk in site.source.chunks(site.on_rows):
        after = beyond(chunk, request.later, request.columns)
        sums.rows[:] += np.sum(after <= 0), np.sum(after > 0), np.sum(np.isnan(after))
        sums.recent[:] += np.searchsorted(np.sort(-after[after <= 0]), request.spans, "right")
    site.keep(ByTime(asked, partial(_in_time_order, request)))
    site.facts.timed = True
    return sums


def _untouched(site: Site) -> bool:
    """Sums over two sets of rows must not mix in one training."""
    return not site.stages & {Described, Parsed, Training, Scored}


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


def _as_spelled(condition: Condition, option: str, site: Site, options: ColumnOptions) -> Condition:
    source = site.source
    if (column := find_column(condition.column, with_derived(source.columns, options))) is None:
        raise InputError(
            f"{source.name} has no column {condition.column!r}, which {option} names. Check its name.",
            detail=suggest(condition.column, source.columns),  # The site's rules may hide those names.
        )
    return replace(condition, column=column)
