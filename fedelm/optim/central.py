"""Solving in one place: the same rounds with a single local site, or directly where there is a formula."""

from dataclasses import replace
from typing import cast

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.optim.certificate import relative_gap
from fedelm.optim.consensus import MAX_ROUNDS, Consensus, OnRound, Solution
from fedelm.optim.linear import BlockGram, Preconditioner
from fedelm.optim.local_update import LocalUpdate, SquaredUpdate
from fedelm.optim.losses import Loss
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import S, Start, Step, SumRequest
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm
from fedelm.options import SolverOptions


class CentralSolver:
    """Each call of `solve` starts warm from the one before."""

    def __init__(self, loss: Loss, term: SquaredTerm | RobustTerm, Z: Array) -> None:
        self._loss, self._term, self._Z = loss, term, Z
        self._consensus: Consensus | None = None
        self._site: LocalUpdate | None = None

    def solve(
        self, C: float, penalty: Penalty, options: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        if penalty.lambda1 or options.stop in ("residuals", "count") or isinstance(self._term, RobustTerm):
            self._consensus = self._consensus or self._begin()
            return self._consensus.solve(C, penalty, options, on_round)
        solution = _direct(self._term, C, penalty, options.tol)
        self._Z, self._consensus = solution.weights, None
        return solution

    def approach(
        self, C: float, penalty: Penalty, options: SolverOptions, share: float, tol: float = 0.0
    ) -> tuple[Array, int]:
        """As `Consensus.approach`. Its rounds cost no exchange, so it goes further."""
        if penalty.lambda1 or not isinstance(self._term, SquaredTerm):
            self._consensus = self._consensus or self._begin()
            return self._consensus.approach(
                C, penalty, replace(options, max_rounds=MAX_ROUNDS), share / 100, tol / 100
            )
        self._Z, self._consensus = _direct(self._term, C, penalty, options.tol).weights, None
        return self._Z, 1

    def take(self, term: SquaredTerm) -> None:
        """Go on, warm, with another expansion of the same loss."""
        self._term = term
        if isinstance(self._site, SquaredUpdate):
            self._site.take(term)

    def _begin(self) -> Consensus:
        start = Start(self._Z, shape=None, equal_share=1.0, share_by_mass=0.0)
        site = self._site = self._loss.update(self._term, start, mass=0.0)

        def total(request: SumRequest[S]) -> S:
            return cast(S, site.step(request) if isinstance(request, Step) else site.marginals)

        return Consensus(total, start, sites=1, robust=self._loss.robust)


def _direct(term: SquaredTerm, C: float, penalty: Penalty, tol: float) -> Solution:
    """Ridge regression or, without a ridge, minimum-norm least squares."""
    B = np.stack([_ridge(problem, C, penalty) for problem in term.problems], axis=1)
    losses, descents = term.loss(B)
    objective = max(C * float(losses.sum()), 0.0) + float(penalty.value(B).sum())
    if not penalty.lambda2:
        return Solution(weights=B, objective=objective, gap=None, converged=True)
    # At Y = C (T - H B) the duality gap is ||gradient||^2 / (2 lambda2).
    gradient = penalty.lambda2 * B - C * descents
    gap = relative_gap(objective, objective - float(np.sum(gradient**2)) / (2 * penalty.lambda2))
    return Solution(
        weights=B, objective=objective, gap=gap, converged=gap <= tol, objectives=(objective,), gaps=(gap,)
    )


def _ridge(problem: Moments, C: float, penalty: Penalty) -> Array:
    if isinstance(problem.gram, BlockGram):
        return problem.gram.solver(C, Preconditioner(None, 0.0, 0.0), penalty.ridges(len(problem.HT)))(
            C * problem.HT
        )
    if penalty.lambda2:
        return problem.gram.solver(C, Preconditioner(None, 0.0, penalty.lambda2))(C * problem.HT)
    B: Array = scipy.linalg.pinvh(problem.gram.times(np.eye(len(problem.HT)))) @ problem.HT
    return B
