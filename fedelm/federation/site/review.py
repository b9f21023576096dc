"""A site's doubts about its own columns. Their causes leave it, and the values behind them do not."""

from dataclasses import replace

import numpy as np

from fedelm.features.coding import Comparison
from fedelm.features.extremes import extreme_value
from fedelm.features.statistics import ColumnStatistics
from fedelm.federation.protocol.replies import Reviewed
from fedelm.federation.protocol.review import CountDirections, Directions, Review
from fedelm.federation.site.follow_up import duration_doubts
from fedelm.federation.site.scoring import kept_rows, unfamiliar_rows
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training
from fedelm.tables.schema import Schema, summed


@answers(CountDirections)
def _count_directions(request: CountDirections, site: Site) -> Directions:
    check(request.schema == site[Training].schema)
    return Directions(site[Training].statistics.directions)


@answers(Review)
def _review(request: Review, site: Site) -> Reviewed:
    own, pooled, accept = _statistics(request.schema, site), request.pooled, request.schema.options.accept
    check(
        not pooled
        or all(part is None or part.shape[-1:] == own.means.shape for part in vars(pooled).values())
    )
    comparison = pooled and Comparison(own, pooled, "TABLE" if site.source.in_memory else site.source.name)
    if comparison and request.questions:
        return Reviewed(questions=tuple(filter(comparison.confirms, request.questions)))
    doubts = [
        doubt
        for column in own.quantities()
        if not (request.robust if column.target else request.trained)
        if (
            doubt := extreme_value(
                column.name, column.sample, column.tails, target=column.target, training=not request.trained
            )
        )
    ]
    if request.trained:
        unfamiliar = unfamiliar_rows(site, request.trained)
        doubts += [*site.source.doubts(), *unfamiliar.doubts()]
    elif request.schema.options.duration:
        doubts += duration_doubts(request, site)
    if not comparison:
        return Reviewed(site.tell(doubts, accept))
    site.inform(*comparison.notes())
    wild = {doubt.subject for doubt in doubts}
    doubts += [doubt for doubt in comparison.doubts() if doubt.subject not in wild]
    return Reviewed(
        site.tell(doubts, accept), tuple(q for q in comparison.questions() if q.column not in wild)
    )


def _statistics(schema: Schema, site: Site) -> ColumnStatistics:
    """Those of the training rows or else, as for a cohort, of all rows without their weights."""
    if training := site.find(Training):
        check(schema == training.schema)
        return training.statistics
    statistics = ColumnStatistics(schema)
    for block in kept_rows(site, schema):
        rows = block[summed(block, schema)]
        with np.errstate(over="ignore", invalid="ignore"):
            statistics.add(replace(rows, weights=np.ones(len(rows))))
    site.facts.rows = statistics.present[-1]
    return statistics
