"""Solving in one place: the same rounds with a single local site, or directly where there is a formula."""

from dataclasses import replace
from typing import cast

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.optim.active import ActiveSet, dual_point
from fedelm.optim.anderson import MEMORY
from fedelm.optim.certificate import Certificate, relative_gap
from fedelm.optim.consensus import MAX_ROUNDS, Consensus, OnRound, Solution, most_rounds
from fedelm.optim.linear import BlockGram, Preconditioner
from fedelm.optim.local_update import LocalUpdate, SquaredUpdate, local_update
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import S, Setting, Start, Step, SumRequest
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm
from fedelm.options import SolverOptions

WIDER = 1.5
"""The factor by which an active set grows when the neurons outside it keep the gap open."""
_UNIT = Setting(C=1.0, sigma=1.0, weight=0.0, ridge=1.0)
"""With P = I, the dual P (V - Z) is V - Z itself."""


class CentralSolver:
    """Each call of `solve` starts warm from the one before."""

    def __init__(self, term: SquaredTerm | RobustTerm, Z: Array) -> None:
        self._term, self._Z = term, Z
        self._consensus: Consensus | None = None
        self._site: LocalUpdate | None = None
        self._active: ActiveSet | None = None
        """The neurons that the rounds work on, if not all."""
        self._D: Array | None = None
        """H'Y where the last solve ended, once there has been one."""

    def solve(
        self, C: float, penalty: Penalty, options: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        term = self._term
        if isinstance(term, RobustTerm) or options.stop in ("residuals", "count"):
            return self._rounds().solve(C, penalty, options, on_round)
        if not penalty.lambda1:
            solution = _direct(term, C, penalty, options.tol)
            self._Z, self._consensus, self._D = solution.weights, None, None
            return solution
        # Only p = 1 sets neurons to zero one by one, and a watcher is owed every round's gap over them all.
        if penalty.norm[1] > 1 or on_round or options.rho:
            return self._rounds().solve(C, penalty, options, on_round)
        return self._on_active_neurons(term, C, penalty, options)

    def approach(
        self, C: float, penalty: Penalty, options: SolverOptions, share: float, tol: float = 0.0
    ) -> tuple[Array, int]:
        """As `Consensus.approach`. Its rounds cost no exchange, so it goes further."""
        if penalty.lambda1 or not isinstance(self._term, SquaredTerm):
            return self._rounds().approach(
                C, penalty, replace(options, max_rounds=MAX_ROUNDS), share / 100, tol / 100
            )
        self._Z, self._consensus, self._D = _direct(self._term, C, penalty, options.tol).weights, None, None
        return self._Z, 1

    def take(self, term: SquaredTerm) -> None:
        """Go on, warm, with another expansion of the same loss."""
        self._term = term
        if isinstance(self._site, SquaredUpdate):
            self._site.take(term)

    def _on_active_neurons(
        self, term: SquaredTerm, C: float, penalty: Penalty, options: SolverOptions
    ) -> Solution:
        """Solve on some neurons, check against all, and widen the set until the check passes."""
        limit, rounds, least, marginals = most_rounds(penalty, options), 0, 0, term.marginals()
        while True:
            active = None if self._D is None else ActiveSet.choose(self._Z, self._D, penalty, least)
            solution = self._rounds(active).solve(C, penalty, replace(options, max_rounds=limit - rounds))
            assert self._site
            Z, B = solution.weights, self._site.B
            Z, B = (active.among_zeros(Z), active.among_zeros(B)) if active else (Z, B)
            Y, rounds = dual_point(term, C, B), rounds + solution.iterations
            self._Z, self._D = Z, Y.D
            if not active:
                return replace(solution, iterations=rounds)

            certificate = Certificate(C, penalty, marginals)
            certificate.add(Z, Y, 0, np.zeros(MEMORY))
            gap = certificate.gap(solution.objective)
            left_out = penalty.dual_norm(Y.D - active.among_zeros(active.of(Y.D))).max() > penalty.lambda1
            done = gap <= options.tol or (options.stop == "settled" and solution.converged and not left_out)
            if done or rounds >= limit:
                return Solution(
                    weights=Z, objective=solution.objective, gap=gap, converged=done, iterations=rounds
                )
            least = int(WIDER * len(active.rows))

    def _rounds(self, active: ActiveSet | None = None) -> Consensus:
        """Those on all neurons go on from where they were. Any others begin at the last Z and its dual."""
        if self._consensus and not (active or self._active):
            return self._consensus
        term, Z, D = self._term, self._Z, self._D
        if active:
            assert isinstance(term, SquaredTerm) and D is not None
            term, Z, D = active.term(term), active.of(Z), active.of(D)
        start = Start(Z, shape=None, equal_share=1.0, share_by_mass=0.0)
        site = local_update(term, start, 0)

        def total(request: SumRequest[S]) -> S:
            return cast(S, site.step(request) if isinstance(request, Step) else site.marginals)

        self._consensus = Consensus(total, start, sites=1, robust=isinstance(term, RobustTerm))
        self._site, self._active = site, active
        if D is not None:
            for half in site, self._consensus:
                half.resume(Z + D, _UNIT)
        return self._consensus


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
