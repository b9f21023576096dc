"""A site's answers to the requests that grow a layer."""

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.growth import CountValues, Pulls, TryNeurons, ValueCounts
from fedelm.federation.site.rounds import Problem
from fedelm.federation.site.row_pass import loss_of, row_weights
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training, case_bins
from fedelm.tables.schema import MISSING, Rows
from fedelm.threads import in_order

_LARGEST_SINGLE = 1e15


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
            sums.cases[:] += np.bincount(case_bins(rows), rows.weights, CASE_BINS)
            gaps = np.isnan(rows.numbers).sum(axis=0)
            levels = (
                np.roll(np.bincount(column - MISSING, minlength=len(feature.levels) + 2), -1)
                for column, feature in zip(rows.levels.T, schema.categories, strict=True)
            )
            sums.indicators[:] += np.concatenate([np.column_stack([0 * gaps, gaps]).ravel(), *levels])
    withheld = [place // 2 for place in site[Training].request.withheld]
    sums.below[withheld] = sums.at[withheld] = 0
    return sums


@answers(TryNeurons)
def _try_neurons(request: TryNeurons, site: Site) -> Pulls:
    setup, sums = site[Problem].setup, request.blank()
    encoding, loss, inputs, Z = setup.encoding, loss_of(setup), len(setup.encoding.inputs), request.Z[:, 0]
    check(setup.intercept and Z.shape == (1 + setup.layer.neurons, encoding.schema.outputs))
    check(
        request.parents.fits(inputs) and request.steps.fits(inputs) and len(request.dense.weights) == inputs
    )

    def work(block: Rows) -> tuple[Array, Array]:
        rows = block[setup.folds.trains[0][setup.folds.part_of(block.draw, site[Training].holdout)]]
        X, c = encoding.features(rows), row_weights(setup, rows)
        scores = Z[0] + setup.layer.times(X, Z[1:]) + encoding.offsets(rows)[:, None]
        descent, curvature = loss.residuals(scores, encoding.targets(rows))
        # These sums only rank candidates, so single precision serves, at twice the speed.
        by_row = np.column_stack([np.ones(len(X)), c * curvature, c[:, None] * descent]).astype(np.float32)
        single = X.clip(-_LARGEST_SINGLE, _LARGEST_SINGLE).astype(np.float32)
        parents, steps = request.parents(single).T, request.steps(single)
        splits = np.stack([(parents * column) @ steps for column in by_row.T], axis=2)
        H = request.dense(X)
        pulls = H.T @ by_row[:, 1:]
        return splits, np.insert(pulls, 1, np.square(H, out=H).T @ by_row[:, 1], axis=1)

    for splits, dense in in_order(work, site[Training].spool.blocks(), site.resources.threads):
        sums.splits[:] += splits
        sums.dense[:] += dense
    return sums
