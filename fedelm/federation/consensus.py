"""The coordinator's half of a round, and the loop around it.

W = sum_j w_j V_j
Z = argmin g(Z) + <Z - W, P (Z - W)> / 2
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.local_update import rebased
from fedelm.federation.messages import S, Setting, Start, Step, StepSums, SumRequest
from fedelm.federation.steering import Steering
from fedelm.optim.anderson import History, Mixer
from fedelm.optim.certificate import DualPoint, lower_bound, relative_gap
from fedelm.optim.linear import Metric, unpacked
from fedelm.optim.penalty import Penalty
from fedelm.optim.shrinkage import Shrinkage
from fedelm.options import SolverOptions

MAX_ROUNDS = 1000
MAX_ROUNDS_WITHOUT_RIDGE = 10_000
SHRINKAGE_ACCURACY = 1e-3


class Total(Protocol):
    def __call__(self, request: SumRequest[S]) -> S:
        """The sum of the sites' replies."""


@dataclass(frozen=True, kw_only=True)
class Solution:
    weights: Array
    objective: float
    gap: float | None
    """A bound on (objective - optimum) / objective. Plain least squares has none."""
    converged: bool
    iterations: int = 0
    primal_residual: float = 0.0
    dual_residual: float = 0.0
    """With the primal one, the residuals of the thesis's section 3.5."""
    objectives: tuple[float, ...] = field(default=(), repr=False)
    gaps: tuple[float, ...] = field(default=(), repr=False)
    """With the objectives, the values at the start and after each iteration."""


OnRound = Callable[[int, float, Array], None]
"""Takes the round's number, the gap and the current Z."""


class Consensus:
    """Runs rounds with the sites. Each call of `solve` starts warm from the one before."""

    def __init__(self, total: Total, start: Start, *, sites: int, robust: bool) -> None:
        self._total, self._sites, self._robust = total, sites, robust
        self._marginals = total(start)
        self._shape = None if start.shape is None else unpacked(start.shape)
        self._W = self._Z = start.Z
        self._history = History(start.Z.size)
        self._steering = Steering(shaped=self._shape is not None, sites=sites, robust=robust)
        self._setting: Setting | None = None

    def solve(
        self, C: float, penalty: Penalty, options: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        limit = options.max_rounds or (MAX_ROUNDS if penalty.lambda2 else MAX_ROUNDS_WITHOUT_RIDGE)
        mixer, mix = Mixer(enabled=options.acceleration), None
        setting = self._steering.begin(C, penalty, self._Z, options.rho)
        Z = before = best = self._Z
        objectives: list[float] = []
        gaps: list[float] = []
        least, bound = np.inf, np.zeros(Z.shape[1])

        for number in range(limit + 1):
            if number == 0 or setting != self._setting:
                if self._setting not in (None, setting):
                    self._W = rebased(self._W, Z, self._shape, self._setting, setting)
                P = Metric(self._shape, setting.weight, setting.ridge)
                self._setting, shrink = setting, Shrinkage(penalty, P, near=Z)
                mixer.clear()
            sums = self._total(Step(Z, mix, mixer.slot, setting, options.alpha, self._robust))

            objectives.append(float(np.sum(C * sums.loss + penalty.value(Z))))
            if objectives[-1] < least or options.stop != "gap":
                least, best = objectives[-1], Z
            dual = self._dual_point(sums, Z, P, options.alpha)
            bound = np.maximum(bound, lower_bound(dual, C, penalty, self._marginals.Hc, self._marginals.Tc))
            gaps.append(relative_gap(least, float(bound.sum())))
            residuals, within = self._residual_test(sums, Z, P.times(Z - before), options)
            converged = within and number > 0 if options.stop == "residuals" else gaps[-1] <= options.tol
            if on_round:
                on_round(number, gaps[-1], Z)

            self._W = sums.W
            if (converged and options.stop != "count") or number == limit:
                break
            self._history.store(mixer.slot, sums.W)
            mix = mixer.advance(sums.overlaps)
            self._W = self._history.mixed(mix).reshape(Z.shape)
            before, Z = Z, shrink(self._W, SHRINKAGE_ACCURACY)
            self.inner = getattr(self, "inner", 0) + getattr(shrink, "iterations", 0)
            setting = self._steering.next(sums, Z, Z - before, P, dual, objectives[-1], self._marginals)

        self._Z = Z
        return Solution(
            weights=best,
            objective=max(least, 0.0),
            gap=gaps[-1],
            converged=converged,
            iterations=number,
            primal_residual=residuals[0],
            dual_residual=residuals[1],
            objectives=tuple(objectives),
            gaps=tuple(gaps),
        )

    def _dual_point(self, sums: StepSums, Z: Array, P: Metric, alpha: float) -> DualPoint:
        if self._robust:
            return DualPoint(sums.D, sums.dual_linear, None)
        # The sites' updates imply sum_j H_j'Y_j = P (sum_j w_j B_j - 2 Z + W), so it need not travel.
        mean_move = (sums.W - self._W) / alpha
        return DualPoint(P.times(mean_move + self._W - Z), sums.dual_linear, sums.dual_square)

    def _residual_test(
        self, sums: StepSums, Z: Array, P_change: Array, options: SolverOptions
    ) -> tuple[tuple[float, float], bool]:
        """The thesis's Equations 3.39 to 3.42, with all the sites' variables stacked."""
        primal, B_size, dual_size = np.sqrt(sums.squares).tolist()
        stacking = self._sites**0.5
        dual = float(np.linalg.norm(P_change)) / stacking
        floor = stacking * Z.size**0.5 * options.absolute_tol
        size = max(B_size, stacking * float(np.linalg.norm(Z)))
        return (
            primal,
            dual,
        ), primal <= floor + options.tol * size and dual <= floor + options.tol * dual_size
