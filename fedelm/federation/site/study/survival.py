"""A site's answers to the requests about times to an event."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.federation.protocol.survival import (
    ROUND,
    CountPairs,
    CountTimes,
    OnGrid,
    Pairs,
    RiskSums,
    SumRisks,
    SumTrends,
    TimeCounts,
    Trends,
)
from fedelm.federation.site.cells import counting
from fedelm.federation.site.censoring import follow_up
from fedelm.federation.site.people import People
from fedelm.federation.site.pools import by_lot, traded
from fedelm.federation.site.rounds import Problem, term_for
from fedelm.federation.site.scoring import kept_rows
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training
from fedelm.model.network import Model
from fedelm.optim.backend import times
from fedelm.optim.concordance import leaving_order, pairs_of, pairs_with
from fedelm.optim.linear import packed
from fedelm.optim.risk_sets import CoxTerm, from_the_end
from fedelm.tables.schema import Rows

LARGEST_HAZARD = 30.0
"""As a logarithm, against a typical row. It keeps the sums in range."""


def _rows(request: OnGrid, site: Site) -> Iterator[Rows]:
    """Those of a later lot have traded their events with their neighbours in time."""
    schema = request.schema or site[Training].schema
    check(bool(schema.options.duration))
    blocks = (
        counting(kept_rows(site, schema, request.holdout), schema)
        if request.schema
        else site[Training].rows()
    )
    for rows in by_lot(blocks, schema):
        donors = traded(rows, rows.durations, rows.targets[:, 0], np.searchsorted(ROUND, rows.durations))
        yield replace(
            rows, targets=rows.targets[donors], weights=rows.weights[donors], person=rows.person[donors]
        )


def _cox(site: Site, Z: Array) -> CoxTerm:
    term = term_for(site, Z.shape)
    check(isinstance(term, CoxTerm) and Z.shape[1] == 1)
    assert isinstance(term, CoxTerm)
    return term


@answers(CountTimes)
def _count_times(request: CountTimes, site: Site) -> TimeCounts:
    (durations, events, _, person), sums = follow_up(_rows(request, site)), request.blank()
    cells = np.searchsorted(request.edges, durations)
    sums.rows[:] = np.bincount(cells, minlength=len(sums.rows))
    for counts, chosen in zip(sums.people, (cells >= 0, ~events, events), strict=False):
        people = People(len(counts))
        people.add(cells[chosen], person[chosen])
        counts[:] = people.counts
    return sums


@answers(SumRisks)
def _sum_risks(request: SumRisks, site: Site) -> RiskSums:
    durations, events, weights, _ = follow_up(_rows(request, site))
    risks = weights.copy()
    if request.Z is not None:
        term = _cox(site, request.Z)
        check(not request.schema)
        hazards = term.rows[2] * np.exp(np.minimum(term.scores(request.Z)[:, 0], LARGEST_HAZARD))
        # The term has the same rows, but not by lots.
        risks[np.lexsort([events, durations])] = hazards[np.lexsort(term.rows[1::-1])]
    cells, size = np.searchsorted(request.edges, durations), len(request.edges) + 1

    def by_cell(values: Array | Mask) -> Array:
        return np.bincount(cells, values, size).astype(float)

    # A censored row was at risk for the share of its interval's events that it outlived. The share of the
    # interval's length would serve too, but could give its time away.
    counts = by_cell(events)
    outlived = (
        np.searchsorted(np.sort(durations[events]), durations, "right") - (np.cumsum(counts) - counts)[cells]
    )
    shares = np.where(events, 1, np.where(counts[cells] > 0, ratio(outlived, counts[cells]), 0.5))
    exposed = from_the_end(by_cell(risks)) - by_cell(risks * (1 - shares))
    totals = by_cell(weights * events), by_cell(risks * events), exposed
    return RiskSums(np.array([len(cells)], float), *(each[:-1] for each in totals))


@answers(SumTrends)
def _sum_trends(request: SumTrends, site: Site) -> Trends:
    term, width = _cox(site, request.Z), len(request.Z)
    check(site[Problem].setup.reveal == "inputs")
    durations, events, _, _ = term.rows
    sets = term.risk_sets(term.scores(request.Z)[:, 0], width)
    g = np.zeros(sets.size)
    g[sets.steps[events]] = request.g[np.searchsorted(request.edges, durations[events])]
    descents = sets.descent(g)
    descent = sum(
        (times(H.T, descents[rows, None])[:, 0] for rows, H in term.batches.blocks()), np.zeros(width)
    )
    return Trends(
        descent, packed(np.array([sets.curvature(term.batches.blocks, width, g**k) for k in (1, 2)]))
    )


@answers(CountPairs)
def _count_pairs(request: CountPairs, site: Site) -> Pairs:
    model, sums = request.model, request.blank()

    def blocks() -> Iterator[Rows]:
        return counting(kept_rows(site, model.schema, request.holdout), model.schema)

    def scores_of(model: Model) -> Array:
        """Rounded, since a product of matrices may give equal rows scores that differ in the last bit."""
        return np.concatenate([np.zeros(0), *(model.outputs(rows)[:, 0] for rows in blocks())]).round(10)

    durations, events, weights, person = follow_up(blocks())
    scores = scores_of(model)
    order = leaving_order(durations, events)
    sums.rows[:] = len(scores)
    if not (request.cuts.size or request.times.size):
        each = pairs_of(order, events, scores, weights)
        if request.rival:
            each[:, 0] -= pairs_of(order, events, scores_of(request.rival), weights)[:, 0]
        sums.pairs[:] = each.sum(axis=0) / 2
        people = np.unique(np.where(person, person, 1 + np.arange(len(person))), return_inverse=True)[1]
        each = np.column_stack([np.bincount(people, column) for column in each.T])
        sums.products[:] = each.T @ each
        return sums
    bands = np.searchsorted(request.times, durations), np.searchsorted(request.cuts, scores, "right")
    for rows in by_lot(blocks(), model.schema):
        own = model.outputs(rows)[:, 0].round(10)
        spans = np.searchsorted(request.times, rows.durations)
        donors = traded(rows, own, rows.durations)
        np.add.at(
            sums.table, (spans[donors], np.searchsorted(request.cuts, own, "right")), rows.weights[donors]
        )
    if request.table is not None:
        sums.pairs[:] = (weights * events) @ pairs_with(request.table - sums.table, bands, order, scores)
    return sums
