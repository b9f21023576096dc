"""How well the rows fix the weights of a linear model that has no penalty.

A curvature has a block for each output or, where outputs are coupled, one for them all, output by output.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.protocol.rounds import SumInfluences
from fedelm.model.findings import FEWEST
from fedelm.model.summary import Errors
from fedelm.optim.linear import unpacked
from fedelm.optim.newton import Newton
from fedelm.optim.rounds import STEP_SIZES, Linearise, Linearised

FLAT, FLAT_SHARE = 1e-3, 1e-7
"""Separated rows end with less curvature than the first, or the second for each row. Others have more."""
PRIOR = 2.5
"""The deviation of the normal prior on a separated term, on the scale of the link."""
MOST_STEPS = 30
OVERDISPERSED = 1.645
"""The standard errors by which Pearson's statistic must exceed its mean: a one-sided test at 5%."""


@dataclass(frozen=True)
class Uncertainty:
    covariances: list[Array]
    flat: list[Array]
    """For each block, a basis of the directions in which separated rows let the weights run off."""
    freedom: float = np.inf
    errors: Errors = "model"

    def of(self, mix: Array) -> tuple[Array, Array]:
        """The covariance of a mix of the outputs' weights, and the directions in which it can run off."""
        apart = len(self.covariances) == len(mix)
        at = int(np.abs(mix).argmax()) * apart
        shares = mix[[at]] if apart else mix
        A = np.kron(shares, np.eye(len(self.covariances[at]) // len(shares)))
        return A @ self.covariances[at] @ A.T, A @ self.flat[at]


def by_model(run: Run, problem: Problem, Z: Array, separated: bool) -> tuple[Uncertainty, Array] | None:
    """The inverse of the curvature, and each block's dispersion. A likelihood's is 1."""
    L, m = Z.shape
    if not isinstance(problem.solver, Newton):
        product, errors = problem.products[0], np.vstack([-Z, np.eye(m)])
        freedom = run.statistics.rows.training - _estimated(run, L)
        scatter = np.sum(product @ errors * errors, axis=0).clip(0) / max(freedom, 1)
        inverse = np.linalg.pinv(product[:L, :L], hermitian=True)
        return Uncertainty([inverse] * m, [np.zeros((L, 0))] * m, freedom), scatter
    blocks = _blocks(problem.solver.sums)
    if problem.solver.coupled:
        if len(blocks) > 1:
            return None
        # Adding the same to every class changes nothing. No contrast sees the curvature that this gives it.
        blocks = [blocks[0] + np.kron(np.ones((m, m)), np.eye(L)) * (1 + blocks[0].trace() / L / m)]
    least = max(FLAT * row_weight(run), FLAT_SHARE * run.statistics.mass)
    inverses, flat = [], []
    for values, axes in map(np.linalg.eigh, blocks):
        firm = values > (least if separated else 1e-15 * values[-1])
        inverses.append(axes[:, firm] / values[firm] @ axes[:, firm].T)
        flat.append(axes[:, ~firm])
    return Uncertainty(inverses, flat), np.ones(len(blocks))


def uncertainty(
    run: Run, problem: Problem, Z: Array, *, separated: bool, sandwich: bool
) -> Uncertainty | None:
    """A sandwich, if allowed and the rows are grouped, weighted or overdispersed. Else the model's own."""
    if not (found := by_model(run, problem, Z, separated)):
        return None
    (breads, dispersions), rows = found, run.statistics.rows.training
    own = replace(breads, covariances=[a * b for a, b in zip(breads.covariances, dispersions, strict=True)])
    unlike, freedom = unlike_rows(run), rows - _estimated(run, len(Z))
    timed = any(each.unit == "time" for each in run.statistics.held_out)  # Its rows may be grouped too.
    if not (sandwich and freedom > 0 and (unlike or timed or run.loss.link == "log")):
        return own
    sums = run.federation.total(SumInfluences(Z[:, None], len(breads.covariances) < Z.shape[1]))
    people = float(sums.people[0])
    overdispersed, grouped = (
        sums.pearson.max() > freedom + OVERDISPERSED * (2 * freedom) ** 0.5,
        people < rows,
    )
    if people < FEWEST or not (unlike or grouped or overdispersed):
        return own
    # The usual correction for few groups and rows. It is not customary for Cox's model.
    factor = 1.0 if run.loss.stratified else people / (people - 1) * (rows - 1) / freedom
    meats = map(unpacked, factor * sums.products)
    covariances = [bread @ meat @ bread for bread, meat in zip(breads.covariances, meats, strict=True)]
    return Uncertainty(
        covariances, own.flat, people - 1 if grouped else own.freedom, "grouped" if grouped else "sandwich"
    )


def unlike_rows(run: Run) -> bool:
    """Whether the rows are dependent, or count unequally. A table of counts holds independent draws."""
    units = {each.unit for each in run.statistics.held_out}
    columns = run.statistics.encoding.schema.options
    return bool(columns.group or units & {"groups", "twins"} or (columns.weight and "cells" not in units))


def bounded(run: Run, problem: Problem, Z: Array, flat: list[Array]) -> Array:
    """The weights under a weak prior in the flat directions alone, so that no other row's score moves."""
    assert isinstance(problem.solver, Newton)
    N, (L, m), coupled = scipy.linalg.block_diag(*flat), Z.shape, problem.solver.coupled
    prior = np.tile(np.arange(L) > 0, m) * row_weight(run) / PRIOR**2
    ridge = N.T * prior @ N

    def at(z: Array) -> tuple[Array, Linearised, float]:
        sums = problem.total(Linearise(z.reshape(m, L).T[:, None], None, coupled, problem.reveal))
        return z, sums, float(sums.loss[0] + prior @ z**2 / 2)

    # Where the solve ended the loss is all but flat, so Newton's method starts where the prior is highest.
    z = Z.T.ravel()
    z, sums, objective = at(z - N @ np.linalg.lstsq(ridge, N.T @ (prior * z), rcond=1e-6)[0])
    for _ in range(MOST_STEPS):
        descent = N.T @ (sums.descent[:, 0].T.ravel() - prior * z)
        step = np.linalg.lstsq(N.T @ scipy.linalg.block_diag(*_blocks(sums)) @ N + ridge, descent)[0]
        trials = (at(z + t * N @ step) for t in (1, *STEP_SIZES) if step @ descent > 1e-8)
        if not (better := next((trial for trial in trials if trial[2] < objective), None)):
            break
        z, sums, objective = better
    return z.reshape(m, L).T


def _blocks(sums: Linearised) -> list[Array]:
    return list(map(unpacked, sums.grams))


def _estimated(run: Run, weights: int) -> int:
    return weights + (len(run.federation.sites) - 1) * run.within_sites


def row_weight(run: Run) -> float:
    """The weight that stands for one observation."""
    return (
        run.statistics.mass / run.statistics.rows.training
        if run.options.sandwich and unlike_rows(run)
        else 1.0
    )
