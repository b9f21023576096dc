"""A sandwich: how far each person's share in a linear model's gradient moves each coefficient, squared."""

from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.federation.protocol.rounds import Influences, PrepareWithin, SumInfluences
from fedelm.federation.site.rounds import Problem, term_for
from fedelm.federation.site.row_pass import loss_of
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training
from fedelm.layers.hidden import with_intercept
from fedelm.losses import Likelihood
from fedelm.optim.own_intercept import OwnIntercept
from fedelm.optim.risk_sets import CoxTerm
from fedelm.tables.schema import Rows


@answers(SumInfluences)
def _sum_influences(request: SumInfluences, site: Site) -> Influences:
    term_for(site, request.Z.shape)
    setup, sums, blocks = site[Problem].setup, request.blank(), site[Training].spool.blocks
    check(setup.reveal in ("inputs", "gram") and setup.layer.is_linear)
    groups = np.setdiff1d(np.concatenate([[0], *(np.unique(rows.person) for rows in blocks())]), [0])
    totals = np.zeros((len(groups), *request.breads.shape[::2]))

    def add(each: Array) -> None:
        sums.people[:] += len(each)
        sums.squares[:] += np.sum((request.breads @ each.transpose(1, 2, 0)) ** 2, axis=2)

    for rows, influences in zip(
        filter(len, blocks()), _influences(site, request.Z[:, 0], sums.pearson), strict=True
    ):
        influences, alone = influences.reshape(len(rows), *totals.shape[1:]), rows.person == 0
        add(influences[alone])
        np.add.at(totals, np.searchsorted(groups, rows.person[~alone]), influences[~alone])
    add(totals)
    return sums


def _influences(site: Site, Z: Array, pearson: Array) -> Iterator[Array]:
    """For each block of rows, rows x outputs x neurons. Pearson's statistic is added up on the way."""
    setup, term, blocks = site[Problem].setup, site[Problem].term, site[Training].spool.blocks
    loss, encoding, (L, m) = loss_of(setup), setup.encoding, Z.shape
    if isinstance(term, CoxTerm):
        for each in term.risk_sets(term.scores(Z[:, None])[:, 0], L).influences(term.batches.blocks, L):
            yield each * (np.arange(L) > 0)
        return
    if isinstance(term, OwnIntercept) and term.intercept is not None:
        Z = np.vstack([term.intercept, Z[1:]])

    def fitted(rows: Rows) -> tuple[Array, Array, Array]:
        """H, the residuals and the means."""
        H = with_intercept(setup.layer(encoding.features(rows)), setup.intercept)
        means = loss.mean(H @ Z + encoding.offsets(rows)[:, None])
        return H, loss.descent(means, encoding.targets(rows)), means

    # A site's own intercept takes up the mean residual, and a part of each row's influence on the rest.
    ties, total = np.zeros((m, m, L)), np.zeros(m)
    for rows in blocks() if isinstance(setup, PrepareWithin) else ():
        H, E, means = fitted(rows)
        coupled = isinstance(loss, Likelihood) and loss.coupled
        W = (
            loss.hessian(means, E)
            if isinstance(loss, Likelihood) and coupled
            else loss.curvature(means)[:, :, None] * np.eye(m)
        )
        ties += np.einsum("i,iab,il->abl", rows.weights, W, H, optimize=True)
        total += rows.weights @ E
    inverse = np.linalg.pinv(ties[:, :, 0], rcond=1e-9, hermitian=True)
    shift, taken = inverse @ total * (not loss.expanded), np.tensordot(inverse, ties, 1)
    for rows in filter(len, blocks()):
        H, E, means = fitted(rows)
        E = rows.weights[:, None] * (E - shift)
        if loss.link == "log":
            pearson += ratio(E**2, means).sum(axis=0)
        yield E[:, :, None] * H[:, None] - np.tensordot(E, taken, 1)
