"""From totals between round times: the cumulative hazard, Kaplan-Meier curves, and Harrell's C."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special

from fedelm.arrays import Array, Indices, ratio
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import small
from fedelm.federation.protocol.limits import MAX_EDGES
from fedelm.federation.protocol.survival import (
    MOST_BANDS,
    ROUND,
    CountPairs,
    CountTimes,
    Pairs,
    RiskSums,
    SumRisks,
)
from fedelm.model.findings import FEWEST, SurvivalCurve
from fedelm.model.network import Model
from fedelm.model.pooling import NORMAL_95
from fedelm.optim.risk_sets import from_the_end
from fedelm.tables.schema import Schema

CROWDED_ROWS, CROWDED_SHARE, FINEST = 15, 0.03, 0.01
"""An interval with more rows than both of the first two is divided, down to this share of its time."""
NARROW = 0.1
TICKS = 9


def grid(federation: Federation, schema: Schema | None = None) -> tuple[Array, Array]:
    """Round times with 5 people's events between each two, and the rows that leave in each interval.

    The intervals are first divided by their rows, whatever the outcome, and then joined by their events.
    """
    edges = ROUND
    while True:
        rows = federation.total(CountTimes(edges, schema)).rows
        finer = _divided(edges, rows)
        if not len(edges) < len(finer) <= MAX_EDGES:
            break
        edges = finer
    # The grid ends where too few are still followed. Many may leave at once, as when a study closes.
    left, narrow = from_the_end(rows), np.diff(edges, prepend=0) <= NARROW * edges
    known = np.flatnonzero((left[1:] >= FEWEST) | ((left[:-1] >= FEWEST) & narrow))
    last = known[-1] if len(known) else np.flatnonzero(rows[:-1]).max(initial=0)
    edges = edges[_joined(rows[: last + 1], min(2 * FEWEST, rows.sum()))]
    while True:  # One person may have events in two intervals, so counts that were added are taken again.
        sums = federation.total(CountTimes(edges, schema, by_outcome=True))
        events = sums.people[1]
        # The events beyond the grid are what the others leave of the total, so they may not be few either.
        beyond = from_the_end(events)
        end = np.flatnonzero(~small(beyond) & (beyond[0] - beyond >= FEWEST))
        if not len(end):  # With so few events, one interval holds them all.
            edges = ROUND[[np.searchsorted(ROUND, finer[np.flatnonzero(rows[:-1]).max(initial=0)])]]
            return edges, np.array([rows.sum(), 0])
        if len(kept := _joined(events[: end[-1]], FEWEST)) == len(edges):
            return edges, sums.rows
        edges = edges[kept]


def _divided(edges: Array, rows: Array) -> Array:
    most, more = max(CROWDED_ROWS, CROWDED_SHARE * rows.sum()), []
    for start, end, count in zip(edges, edges[1:], rows[1:], strict=False):
        if count > most and end - start > FINEST * end:
            step = ROUND[1.001 * (end - start) / np.clip(count / most, 2, 10) >= ROUND].max(initial=0) or end
            more += [float(f"{k * step:.9g}") for k in range(int(start / step) + 1, round(end / step))]
    return np.unique([float(f"{edge:.9g}") for edge in (*edges, *more)])


def _joined(counts: Array, least: float) -> Indices:
    """The edges to keep. An interval closes once it has enough, and the last takes what is left."""
    kept, gathered = [], 0.0
    for at, count in enumerate(counts):
        if (gathered := gathered + count) >= least:
            kept.append(at)
            gathered = 0.0
    return np.array([*kept[:-1], len(counts) - 1])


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

    def censored(ticks: Array) -> Array:
        return np.asarray(federation.total(CountTimes(ticks, schema, by_outcome=True)).people[0])

    ticks = _ticks(edges, censored)
    followed = from_the_end(rows)[[0, *(np.searchsorted(edges, ticks) + 1)]]
    at_risk = tuple(zip([0.0, *ticks.tolist()], map(int, followed), strict=True))
    return SurvivalCurve(tuple(edges.tolist()), share, low, high, at_risk)


def _ticks(edges: Array, censored: Callable[[Array], Array]) -> Array:
    """The edges nearest to some even steps, but none that would show a few censored people."""
    step = ROUND[edges[-1] / TICKS < ROUND].min()
    wanted = step * np.arange(1, edges[-1] / step + 0.5)
    ticks = np.unique(edges[np.abs(edges - wanted[:, None]).argmin(axis=1)])
    while len(ticks) and (few := np.flatnonzero(small(censored(ticks)))).size:
        ticks = np.delete(ticks, min(few[0], len(ticks) - 1))
    return ticks


def concordance(federation: Federation, model: Model, holdout: float | None) -> dict[str, Any]:
    """The rows, and Harrell's C with its interval, as fields of `Metrics`.

    Pairs within a site are counted exactly, and give the interval. Those across sites are counted by bands.
    """
    assert model.baseline
    request = CountPairs(model, holdout)
    within = federation.total(request)
    pairs, rows = within.pairs, within.rows[0]
    if federation.guarded and rows < FEWEST:
        return {}
    if len(federation.sites) > 1 and rows >= 2 * FEWEST:
        bands = int(np.clip(rows / CROWDED_ROWS, 2, MOST_BANDS))
        mean, square = within.moments / rows
        cuts = mean + np.sqrt(max(square - mean**2, 1e-12)) * scipy.special.ndtri(np.arange(1, bands) / bands)
        # Whoever has a person's inputs knows the score, so a thin band would show their follow-up.
        sizes = federation.total(replace(request, cuts=cuts)).table[0]
        cuts = cuts[_joined(sizes * rows / sizes.sum(), 2 * FEWEST)[:-1]]
        times = np.unique(np.quantile(model.baseline.times, np.arange(1, bands + 1) / bands, method="lower"))
        request = replace(request, times=times, cuts=cuts)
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
