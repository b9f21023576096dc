"""A site's answers to the requests that grow a layer."""

import numpy as np

from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.growth import CountValues, ValueCounts
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training, case_bins
from fedelm.tables.schema import MISSING


@answers(CountValues)
def _count_values(request: CountValues, site: Site) -> ValueCounts:
    check(request.schema == site[Training].schema)
    sums, schema = request.blank(), request.schema
    for rows in site[Training].spool.blocks():
        for values, edges, below, at in zip(rows.numbers.T, request.edges, sums.below, sums.at, strict=True):
            order = np.argsort(values)  # Missing cells come last.
            weights = np.append(0, np.cumsum(rows.weights[order]))
            under, upto = (weights[np.searchsorted(values[order], edges, side)] for side in ("left", "right"))
            below += upto
            at += upto - under
        if request.first:
            sums.cases[:] += np.bincount(case_bins(rows.draw), rows.weights, CASE_BINS)
            gaps = np.isnan(rows.numbers).sum(axis=0)
            levels = (
                np.roll(np.bincount(column - MISSING, minlength=len(feature.levels) + 2), -1)
                for column, feature in zip(rows.levels.T, schema.categories, strict=True)
            )
            sums.indicators[:] += np.concatenate([np.column_stack([0 * gaps, gaps]).ravel(), *levels])
    withheld = [place // 2 for place in site[Training].request.withheld]
    sums.below[withheld] = sums.at[withheld] = 0
    return sums
