"""The coordinator's half of a round, and the loop around it.

W = sum_j w_j V_j
Z = argmin g(Z) + <Z - W, P (Z - W)> / 2
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.anderson import History, Mixer
from fedelm.optim.certificate import Certificate, DualPoint
from fedelm.optim.linear import Preconditioner, inner, unpacked
from fedelm.optim.local_update import rebased
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import COARSE_UNIT, Setting, Start, Step, StepSums, Total
from fedelm.optim.shrinkage import Shrinkage
from fedelm.optim.steering import Steering
from fedelm.options import SolverOptions

MAX_ROUNDS = 1000
MAX_ROUNDS_WITHOUT_RIDGE = 10_000
STEP_WEIGHT = 10.0
"""The objective is typically this many squared steps above its optimum."""
MANY_WEIGHTS, MOST_WEIGHTS = 10_000, 50_000
"""With the first, the rounds of an estimate are coarse. With the second, so are a certified solve's first."""
COARSE_ROUNDS = 18
"""That many, since a coarse round cannot tell how large the gap is. Most such solves need about twenty."""


OnRound = Callable[[int, float, Array], None]
"""Takes the round's number, the gap and the current Z."""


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


@dataclass(frozen=True)
class _Round:
    request: Step
    sums: StepSums
    dual: DualPoint
    P_change: Array
    """P (Z - the Z before)."""

    @property
    def step(self) -> float:
        """The squared length of the round's step, which is in the objective's units."""
        return float(self.sums.overlaps[self.request.slot])

    @property
    def error(self) -> float:
        """An estimate. The loss's share of the gap is, for squared loss, C sum_j ||H_j (Z - B_j)||^2 / 2."""
        C, Y = self.request.setting.C, self.dual
        square = 0.0 if Y.square is None else Y.square / (2 * C)
        misfit = float(np.sum(C * self.sums.loss - Y.linear + square + inner(Y.D, self.request.Z)))
        return misfit + STEP_WEIGHT * self.step


def most_rounds(penalty: Penalty, options: SolverOptions) -> int:
    return options.max_rounds or (MAX_ROUNDS if penalty.lambda2 else MAX_ROUNDS_WITHOUT_RIDGE)


class Consensus:
    """Runs rounds with the sites. Each call of `solve` starts warm from the one before."""

    def __init__(
        self, total: Total, start: Start, *, sites: int, robust: bool, trusted: bool = False
    ) -> None:
        self._balanced = start.descent
        self._total, self._sites, self._robust = total, sites, robust
        self._marginals = total(start)
        self._shape = None if start.shape is None else unpacked(start.shape)
        self._W = self._Z = start.Z
        self._history = History(start.Z.size)
        self._steering = Steering(self._marginals, self._shape, sites=sites, robust=robust, trusted=trusted)
        self._setting: Setting | None = None
        self._coarse = False
        self._descent = self._marginals.descent if start.descent else None

    def solve(
        self, C: float, penalty: Penalty, options: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        limit = most_rounds(penalty, options)
        certificate = Certificate(C, penalty, self._marginals)
        objectives: list[float] = []
        gaps: list[float] = []
        objective = np.inf
        fewest = {"settled": MANY_WEIGHTS, "gap": MOST_WEIGHTS}.get(options.stop, np.inf)
        self._coarse = self._sites > 1 and self._Z.size >= fewest
        for number, last in enumerate(self._rounds(C, penalty, options)):
            Z = last.request.Z
            objectives.append(max(float(np.sum(C * last.sums.loss + penalty.value(Z))), 0.0))
            if objectives[-1] < objective or options.stop != "gap":
                objective, weights = objectives[-1], Z
            if not last.request.coarse:
                certificate.add(Z, last.dual, last.request.slot, last.sums.dual_overlaps)
            # With one site a further round is cheaper than the search.
            if options.stop == "gap" and self._sites > 1 and last.step <= options.tol * objective:
                certificate.tighten()
            gaps.append(certificate.gap(objective))
            self._coarse &= options.stop == "settled" or number + 1 < min(limit, COARSE_ROUNDS)
            if on_round:
                on_round(number, gaps[-1], Z)

            primal_residual, dual_residual, small = self._residuals(last, options)
            certified = gaps[-1] <= options.tol
            settled = last.error <= options.tol * objective
            # Round 0 only scores the start, so the tests on steps begin after it.
            tests = {"gap": certified, "residuals": small and number > 0, "settled": settled and number > 1}
            stuck = options.stop == "gap" and certificate.exhausted(objective)
            if tests.get(options.stop) or stuck or number == limit:
                break
        return Solution(
            weights=weights,
            objective=objective,
            gap=gaps[-1],
            converged=tests.get(options.stop, certified),
            iterations=number,
            primal_residual=primal_residual,
            dual_residual=dual_residual,
            objectives=tuple(objectives),
            gaps=tuple(gaps),
        )

    def approach(
        self, C: float, penalty: Penalty, options: SolverOptions, share: float, tol: float = 0.0
    ) -> tuple[Array, int]:
        """Cut the estimated error to this share of its first value, or to `tol`. Returns Z and the rounds.

        Nothing is certified, so the last round's step need not be scored, and is taken.
        """
        self._coarse = self._sites > 1 and self._Z.size >= MANY_WEIGHTS and options.stop == "settled"
        for number, last in enumerate(self._rounds(C, penalty, options), 1):
            if number == 1:
                objective = float(np.sum(C * last.sums.loss + penalty.value(self._Z)))
                enough = max(share * min(last.error, objective), tol * objective)
            if (last.error <= enough and number > 1) or number == options.max_rounds:
                break
        self._Z = self._shrink(self._W)
        return self._Z, number

    def resume(self, W: Array, setting: Setting) -> None:
        """As `LocalUpdate.resume`."""
        self._W, self._setting = W, setting

    def rescale(self, curvature: float) -> None:
        """Have P follow a loss whose curvature is now this multiple of the shape."""
        self._steering.curvature = curvature

    def _rounds(self, C: float, penalty: Penalty, options: SolverOptions) -> Iterator[_Round]:
        """Endless rounds. Between any two, W matches the sites' V_j, so the caller may stop there."""
        setting = self._steering.begin(C, penalty, self._Z, options.rho)
        mix, P_change, moved = None, np.zeros_like(self._Z), self._balanced and self._setting is not None
        while True:
            P = Preconditioner(self._shape, setting.weight, setting.ridge)
            carried, self._setting = partial(self._rebased, self._W, self._setting, setting), setting
            self._W = carried(self._Z)
            self._shrink, mixer = Shrinkage(penalty, P, near=self._Z), Mixer(enabled=options.acceleration)
            if moved:
                # At the old Z the sites are at rest, and the acceleration would take that for the answer.
                self._Z, moved = self._shrink(self._W), False
                self._W = carried(self._Z)  # As the sites will.
            while setting == self._setting:
                coarse = self._coarse
                request = Step(
                    self._Z, mix, mixer.slot, setting, options.alpha, self._robust, self._descent, coarse
                )
                self._descent = None
                sums = self._total(request)
                W = self._W + options.alpha * COARSE_UNIT * sums.W if coarse else sums.W
                dual, self._W = self._dual_point(request, sums, W, P), W
                yield _Round(request, sums, dual, P_change)

                self._history.store(request.slot, W)
                mix = mixer.advance(sums.overlaps)
                self._W = self._history.mixed(mix).reshape(W.shape)
                self._Z = self._shrink(self._W)

                P_change = P.times(self._Z - request.Z)
                movement = np.array([np.vdot(self._Z - request.Z, P_change), sums.balance[2]])
                setting = self._steering.next(self._Z, sums.balance[:2], movement)

    def _rebased(self, W: Array, old: Setting | None, new: Setting, Z: Array) -> Array:
        if old is None or old == new:
            return W
        before, after = (Preconditioner(self._shape, each.weight, each.ridge) for each in (old, new))
        return rebased(W, Z, before, after, new.C / old.C if self._balanced else 1)

    def _dual_point(self, request: Step, sums: StepSums, W: Array, P: Preconditioner) -> DualPoint:
        if self._robust:
            return DualPoint(sums.D, sums.dual_linear, None)
        # The sites' updates imply sum_j H_j'Y_j = P (sum_j w_j B_j - 2 Z + W), so it need not travel.
        mean_move = (W - self._W) / request.alpha
        return DualPoint(P.times(mean_move + self._W - request.Z), sums.dual_linear, sums.dual_square)

    def _residuals(self, last: _Round, options: SolverOptions) -> tuple[float, float, bool]:
        """The thesis's Equations 3.39 to 3.42, with all the sites' variables stacked."""
        Z, stacking = last.request.Z, self._sites**0.5
        primal, B_size, dual_size = np.sqrt(last.sums.squares).tolist()
        dual = float(np.linalg.norm(last.P_change)) / stacking
        floor = stacking * Z.size**0.5 * options.absolute_tol
        size = max(B_size, stacking * float(np.linalg.norm(Z)))
        return primal, dual, primal <= floor + options.tol * size and dual <= floor + options.tol * dual_size
