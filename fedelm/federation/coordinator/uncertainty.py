"""How well the rows fix the weights of a linear model that has no penalty.

A curvature has a block for each output or, where outputs are coupled, one for them all, output by output.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array, ratio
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
SURE = 1.645
"""The standard errors by which Pearson's statistic must exceed its mean: a one-sided test at 5%."""


@dataclass(frozen=True)
class Uncertainty:
    """Of the terms that are reported."""

    errors: Array
    reaches: Array
    """Both are contrasts x terms. This is how far the directions that nothing fixes move each."""
    flat: list[Array]
    """For each block, a basis of the directions in which separated rows let the weights run off."""
    correlations: Array
    """Among the first block's terms, by the model."""
    freedom: float
    kind: Errors = "model"


def uncertainty(
    run: Run, problem: Problem, Z: Array, contrasts: Array, M: Array, *, separated: bool, sandwich: bool
) -> Uncertainty | None:
    """A sandwich, if allowed and the rows are grouped, weighted or overdispersed. Else the model's own.

    The terms of each contrast c are M Z c.
    """
    (L, m), rows = Z.shape, run.statistics.rows.training
    freedom = rows - L - (len(run.federation.sites) - 1) * run.within_sites
    if isinstance(problem.solver, Newton):
        if problem.solver.coupled and len(problem.solver.sums.grams) > 1:
            return None
        (inverses, flat), scatter = _inverted(run, problem.solver, m, separated), np.ones(1)
    else:
        product, residuals = problem.products[0], np.vstack([-Z, np.eye(m)])
        scatter = np.sum(product @ residuals * residuals, axis=0).clip(0) / max(freedom, 1)
        inverses, flat = [np.linalg.pinv(product[:L, :L], hermitian=True)] * m, [np.zeros((L, 0))] * m
    maps = np.kron(contrasts, M)[None] if len(inverses) < m else contrasts.diagonal()[:, None, None] * M
    breads = maps @ inverses
    variances, first = np.sum(breads * maps, axis=2).clip(0), breads[0] @ maps[0].T
    own = Uncertainty(
        np.sqrt(scatter[:, None] * variances).reshape(-1, L),
        np.reshape([np.linalg.norm(A @ N, axis=1) for A, N in zip(maps, flat, strict=True)], (-1, L)),
        flat,
        ratio(first, np.sqrt(np.outer(variances[0], variances[0]))),
        np.inf if isinstance(problem.solver, Newton) else freedom,
    )
    unlike = unlike_rows(run)
    timed = any(each.unit == "time" for each in run.statistics.held_out)  # Its rows may be grouped too.
    if not (sandwich and freedom > 0 and (unlike or timed or run.loss.link == "log")):
        return own
    sums = run.federation.total(SumInfluences(Z[:, None], breads))
    people, overdispersed = float(sums.people[0]), sums.pearson.max() > freedom + SURE * (2 * freedom) ** 0.5
    if people < FEWEST or not (unlike or people < rows or overdispersed):
        return own
    # The usual correction for few groups and rows. It is not customary for Cox's model.
    factor = 1.0 if run.loss.stratified else people / (people - 1) * (rows - 1) / freedom
    robust = replace(own, errors=np.sqrt(factor * sums.squares).reshape(-1, L), kind="sandwich")
    return replace(robust, freedom=people - 1, kind="grouped") if people < rows else robust


def _inverted(run: Run, solver: Newton, m: int, separated: bool) -> tuple[list[Array], list[Array]]:
    """Each block's inverse in the directions that the rows fix, and a basis of the others."""
    blocks = _blocks(solver.sums)
    if solver.coupled:
        # Adding the same to every class changes nothing. No contrast sees the curvature that this gives it.
        size = len(blocks[0])
        blocks[0] += np.kron(np.ones((m, m)), np.eye(size // m)) * (1 + blocks[0].trace() / size)
    least = max(FLAT * row_weight(run), FLAT_SHARE * run.statistics.mass)
    inverses, flat = [], []
    for values, axes in map(np.linalg.eigh, blocks):
        firm = values > (least if separated else 1e-15 * values[-1])
        inverses.append(axes[:, firm] / values[firm] @ axes[:, firm].T)
        flat.append(axes[:, ~firm])
    return inverses, flat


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


def row_weight(run: Run) -> float:
    """The weight that stands for one observation."""
    return run.statistics.row_weight if run.options.sandwich and unlike_rows(run) else 1.0
