"""From totals between round times: the cumulative hazard, Kaplan-Meier curves, and Harrell's C."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedelm.arrays import Array, Indices, ratio
from fedelm.federation.coordinator.cells import Cells, NothingToScoreError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import WHY, joined, small
from fedelm.federation.protocol.limits import MAX_EDGES
from fedelm.federation.protocol.survival import (
    MOST_CUTS,
    ROUND,
    CountPairs,
    CountTimes,
    Pairs,
    RiskSums,
    SumRisks,
)
from fedelm.model.findings import FEWEST, SurvivalCurve
from fedelm.model.pooling import NORMAL_95
from fedelm.optim.risk_sets import from_the_end
from fedelm.tables.schema import Schema

CROWDED_ROWS, CROWDED_SHARE, FINEST = 15, 0.03, 0.01
"""An interval with more rows than both of the first two is divided, down to this share of its time."""
NARROW = 0.1
TICKS = 9


def grid(
    federation: Federation, schema: Schema | None = None, holdout: float | None = None
) -> tuple[Array, Array]:
    """Round times with 5 people's events between each two, and the rows that leave in each interval.

    The intervals are first divided by their rows, whatever the outcome, and then joined by their events.
    """
    edges, request = ROUND, CountTimes(ROUND, schema, holdout)
    while True:
        rows = federation.total(replace(request, edges=edges)).rows
        finer = _divided(edges, rows)
        if not len(edges) < len(finer) <= MAX_EDGES:
            break
        edges = finer
    # The grid ends where too few are still followed. Many may leave at once, as when a study closes.
    left, narrow = from_the_end(rows), np.diff(edges, prepend=0) <= NARROW * edges
    known = np.flatnonzero((left[1:] >= FEWEST) | ((left[:-1] >= FEWEST) & narrow))
    last = known[-1] if len(known) else np.flatnonzero(rows[:-1]).max(initial=0)
    edges = edges[_ends(rows[: last + 1], 2 * FEWEST)]
    if federation.guarded:
        edges = _without_thin(federation, replace(request, edges=edges))
    while True:  # One person may have events in two intervals, so counts that were added are taken again.
        sums = federation.total(replace(request, edges=edges, by_outcome=True))
        events = sums.people[-1]
        if federation.guarded and small(events.sum()):
            raise NothingToScoreError(f"{WHY}, and fewer have the event.")
        # The events beyond the grid are what the others leave of the total, so they may not be few either.
        beyond = from_the_end(events)
        end = np.flatnonzero(~small(beyond) & (beyond[0] - beyond >= FEWEST))
        if not len(end):  # With so few events, one interval holds them all.
            edges = ROUND[[np.searchsorted(ROUND, finer[np.flatnonzero(rows[:-1]).max(initial=0)])]]
            return edges, np.array([rows.sum(), 0])
        if len(kept := _ends(events[: end[-1]], FEWEST)) == len(edges):
            return edges, sums.rows
        edges = edges[kept]


def _divided(edges: Array, rows: Array) -> Array:
    most, more = max(CROWDED_ROWS, CROWDED_SHARE * rows.sum()), []
    for start, end, count in zip(edges, edges[1:], rows[1:], strict=False):
        if count > most and end - start > FINEST * end:
            step = ROUND[1.001 * (end - start) / np.clip(count / most, 2, 10) >= ROUND].max(initial=0) or end
            more += [float(f"{k * step:.9g}") for k in range(int(start / step) + 1, round(end / step))]
    return np.unique([float(f"{edge:.9g}") for edge in (*edges, *more)])


def _ends(counts: Array, least: int) -> Indices:
    """The edges to keep, so that each interval has enough."""
    return np.flatnonzero(np.diff(joined(counts, least), append=-1))


def _without_thin(federation: Federation, request: CountTimes) -> Array:
    """The edges, less any that leave a few people in an interval or beyond: by outcome, a few censored."""
    while len(edges := request.edges):
        if not len(few := np.flatnonzero(small(federation.total(request).people[int(request.by_outcome)]))):
            break
        request = replace(request, edges=np.delete(edges, min(few[0], len(edges) - 1)))
    return edges


def cumulative_hazards(sums: RiskSums) -> Array:
    """The integral over f of events / (exposed - f ended), as in Efron's sum. Unscored, a life table."""
    fall = np.minimum(ratio(sums.ended, sums.exposed), 1 - 1e-3)
    return np.cumsum(-ratio(sums.events, sums.ended) * np.log1p(-fall))


def kaplan_meier(federation: Federation, schema: Schema) -> SurvivalCurve:
    """Its interval is Greenwood's, on the log-log scale. Weights count as shares of the rows."""
    edges, rows = grid(federation, schema)
    sums = federation.total(SumRisks(edges, schema))
    hazards = cumulative_hazards(sums)
    scale = sums.exposed[0] / rows.sum()
    variances = scale * np.cumsum(ratio(sums.events, sums.exposed * (sums.exposed - sums.events).clip(0)))
    margins = NORMAL_95 * ratio(np.sqrt(variances), hazards)
    # Rounded, since exact steps would give back the counts between the ticks.
    share, low, high = (
        tuple(np.exp(-hazards * np.exp(side * margins)).round(3).tolist()) for side in (0, 1, -1)
    )
    step = ROUND[edges[-1] / TICKS < ROUND].min()
    wanted = step * np.arange(1, edges[-1] / step + 0.5)
    ticks = np.unique(edges[np.abs(edges - wanted[:, None]).argmin(axis=1)])
    ticks = _without_thin(federation, CountTimes(ticks, schema, by_outcome=True))
    followed = from_the_end(rows)[[0, *(np.searchsorted(edges, ticks) + 1)]]
    at_risk = tuple(zip([0.0, *ticks.tolist()], map(int, followed), strict=True))
    return SurvivalCurve(tuple(edges.tolist()), share, low, high, at_risk)


def concordance(federation: Federation, cells: Cells, times: Array) -> dict[str, Any]:
    """The rows, and Harrell's C with its interval, as fields of `Metrics`.

    Pairs within a site are counted exactly, and give the interval. Those across sites are counted by bands,
    which are made of the cells of scores and of the intervals between the `times` of a `grid`.
    """
    request = CountPairs(cells.request.model, cells.request.holdout)
    within = federation.total(request)
    pairs, rows = within.pairs, within.rows[0]
    if len(federation.sites) > 1 and rows >= 2 * FEWEST:
        bands = int(np.clip(rows / CROWDED_ROWS, 2, MOST_CUTS))
        times = np.unique(np.quantile(times, np.arange(1, bands + 1) / bands, method="lower"))
        request = replace(request, times=times, cuts=cells.cuts(0, bands, 2 * FEWEST))
        pairs = pairs + federation.total(replace(request, table=federation.total(request).table)).pairs
    if not pairs[1] > 0:
        return {}
    value, margin = float(1 + pairs[0] / pairs[1]) / 2, margin_of(within)
    ends = (
        {}
        if margin is None
        else {"c_index_low": max(value - margin, 0), "c_index_high": min(value + margin, 1)}
    )
    return {"rows": int(rows), "c_index": value} | ends


def margin_of(within: Pairs) -> float | None:
    """Half the width of a 95% interval, by the infinitesimal jackknife over the people."""
    net, pairs = within.pairs
    if not pairs > 0:
        return None
    centred = np.array([1, -net / pairs])
    return NORMAL_95 * float(np.sqrt(max(centred @ within.products @ centred, 0)) / pairs) / 2
