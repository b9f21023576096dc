"""Proximal Newton for a likelihood: expand it at Z, solve that by the rounds of squared loss, and repeat.

The certificate takes the dual point Y = -C (the loss's gradient at Z), so that D = H'Y is the summed descent.
Weights that no penalty touches need their rows of D to vanish. So Y is moved along the loss's curvature W, as
a change s in the scores would move it. While no s exceeds a half, Y stays feasible and costs the bound at
most C s'Ws, since a Kullback-Leibler divergence is at most the chi-squared one:

    optimum >= theta (C loss - C s'Ws + <D, Z>) - g*(theta D),    with theta = 1 unless lambda2 = 0
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.central import CentralSolver
from fedelm.optim.certificate import ROUNDING
from fedelm.optim.consensus import STEP_WEIGHT, Consensus, OnRound, Solution, most_rounds
from fedelm.optim.expansion import DAMPING, LARGEST_SCORE, expanded
from fedelm.optim.linear import Preconditioner, packed_size, unpacked
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import STEP_SIZES, Linearise, Linearised, Reveal, Total
from fedelm.optim.terms import SquaredTerm
from fedelm.options import SolverOptions

FORCING = 0.02
"""An expansion is solved until its error is this share of what it was: a closer fit would be wasted."""
CLOSE = 0.01
"""Once a step gains less than this share of the objective, the next expansion is solved to the end."""
INNER_ROUNDS = 60
STALL = 10
"""If this many steps move neither the gap nor the objective, what is left is rounding."""
MAX_UNPENALISED_STEPS = 18
"""Ordinary rows need half as many. Rows that can be separated have no optimum, and would go on for ever."""
NEGLIGIBLE = 1e-7
EXACT = 1e-9
"""Without a penalty the steps go on until s'Ws is this small. It is the squared error in standard errors."""
SHORT = 50_000
"""A softmax's exact curvature and its ties to the intercept grow with the square of the classes. Beyond so
many numbers, an estimate does without them, and a solve asks for the ties only when it seems to be done."""


@dataclass(frozen=True)
class _Point:
    Z: Array
    sums: Linearised


class Newton:
    """Each call of `solve` starts warm. Without `open_rounds`, the sites reveal each expansion instead."""

    def __init__(
        self,
        total: Total,
        coupled: bool,
        Z: Array,
        reveal: Reveal,
        open_rounds: Callable[[Array, float, Array], Consensus] | None = None,
        mass: float = 1.0,
        centred: bool = True,
    ) -> None:
        self._total, self._reveal, self._mass = total, reveal, mass
        self.coupled, self._centred = coupled, centred
        """Whether a softmax's loss is the same when all scores move alike. That of a stream is not."""
        self._final = False
        self._point = self._linearised(Z)
        self._central = CentralSolver(SquaredTerm([]), Z)
        self._rounds = (
            open_rounds(Z, max(float(self._point.sums.sizes[0]), EXACT), self._point.sums.neurons)
            if open_rounds
            else None
        )

    @property
    def sums(self) -> Linearised:
        """At the last solution."""
        return self._point.sums

    @property
    def curvature(self) -> float:
        """The sum of the rows' curvatures, at the last solution."""
        return float(self._point.sums.sizes[0])

    @property
    def expansion(self) -> SquaredTerm:
        """At the last solution, if the sites reveal it."""
        return expanded(
            self._point.Z, self._point.sums, np.array(list(map(unpacked, self._point.sums.grams)))
        )

    def solve(
        self, C: float, penalty: Penalty, options: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        plain = not (penalty.lambda1 or penalty.lambda2)
        limit = options.max_rounds or (MAX_UNPENALISED_STEPS if plain else most_rounds(penalty, options))
        objectives: list[float] = []
        gaps: list[float] = []
        rounds, gain, bound, asked_at = 0, np.inf, 0.0, np.inf
        self._final = options.stop != "settled" and self._point.Z.shape[1] == 1
        while True:
            Z, sums = self._point.Z, self._point.sums
            objective = self._objective(self._point, C, penalty)
            # Poisson's usual formula can lie near zero or below, so the smaller of the two objectives counts.
            objectives.append(objective + C * float(sums.constant[0]))
            size = max(min(objective, abs(objectives[-1])), np.finfo(float).tiny)
            excess = self._excess(C, penalty) if self._final else np.inf
            proven = plain or not penalty.free or bool(sums.by_intercept.size)
            flat = gain <= ROUNDING * STALL * objective
            seems_done = excess <= min(options.tol * size, asked_at) / 2 or flat or rounds >= limit
            if self._final and seems_done and not proven:
                self._point, asked_at, proven = self._linearised(Z, ties=True), excess, True
                excess = self._excess(C, penalty)
            bound = max(bound, objective - excess) if proven else bound
            gaps.append(min((objective - bound + ROUNDING * objective) / size, 1.0))
            if on_round:
                on_round(rounds, gaps[-1], Z)
            done = gaps[-1] <= options.tol and (not plain or excess <= C * EXACT or gain <= 0)
            if options.stop == "settled":  # Folds share a curvature, so their steps close in more slowly.
                done = gain <= (STEP_WEIGHT if Z.shape[1] == 1 else 1) * options.tol * objective
            stalled = len(gaps) > STALL and gaps[-1] > 0.99 * gaps[-STALL] and flat
            if ((done or stalled) and options.stop != "count") or rounds >= limit:
                break
            share = FORCING
            if gain < CLOSE * objective and options.stop != "settled":
                share = float(np.clip(options.tol * size / max(excess, EXACT) / 4, FORCING**3, FORCING))
            enough = options.tol if options.stop == "settled" else 0.0
            inner = replace(options, max_rounds=min(limit - rounds, INNER_ROUNDS))
            gain, used = self._step(C, penalty, inner, share, enough)
            rounds += used
        return Solution(
            weights=Z,
            objective=objectives[-1],
            gap=gaps[-1],
            converged=done,
            iterations=rounds,
            objectives=tuple(objectives),
            gaps=tuple(gaps),
        )

    def _step(
        self, C: float, penalty: Penalty, inner: SolverOptions, share: float, enough: float
    ) -> tuple[float, int]:
        """Solve the expansion and search along the way there. Returns the objective's fall and the rounds."""
        old = self._point
        if self._rounds:
            self._rounds.rescale(max(float(old.sums.sizes[0]), EXACT) / self._mass)
            Z, used = self._rounds.approach(C, penalty, inner, share, enough)
        else:
            self._central.take(self.expansion)
            Z, used = self._central.approach(C, penalty, inner, share, enough)[0], 1
        if self.coupled and penalty.norm[0] == 2 and self._centred:
            Z = Z - Z.mean(axis=2, keepdims=True)  # It changes no probability, and lowers the penalty.
        self._point = self._linearised(Z, old.Z)
        before, whole = (self._objective(point, C, penalty) for point in (old, self._point))
        shorter = [old.Z + t * (Z - old.Z) for t in STEP_SIZES]
        values = C * self._point.sums.shortened + [penalty.value(point).sum() for point in shorter]
        # The whole step keeps its zeros and needs no second pass, so a shorter one must do much better.
        best = min(float(values.min()), before)
        if before - whole < (before - best) / 2 - ROUNDING * before:
            self._point = self._linearised(shorter[int(values.argmin())])
        return abs(before - self._objective(self._point, C, penalty)), used

    def _linearised(self, Z: Array, origin: Array | None = None, *, ties: bool = False) -> _Point:
        joint = self._final or self._reveal == "nothing" or packed_size(Z.size) <= SHORT
        ties = ties or not self.coupled or Z.size * Z.shape[2] <= SHORT // 5
        return _Point(Z, self._total(Linearise(Z, origin, self.coupled, self._reveal, joint, ties)))

    def _objective(self, point: _Point, C: float, penalty: Penalty) -> float:
        return float(np.sum(C * point.sums.loss + penalty.value(point.Z)))

    def _excess(self, C: float, penalty: Penalty) -> float:
        """A bound on the objective's excess over the optimum. If a free intercept lacks its ties, a guess."""
        Z, sums = self._point.Z, self._point.sums
        D, cost = sums.descent, 0.0
        if not (penalty.lambda1 or penalty.lambda2):
            gram = self.expansion.problems[0].gram
            step = gram.solver(1.0, Preconditioner(None, 0.0, 0.0))(D[:, 0])
            if self.coupled:
                step -= step.mean(axis=1, keepdims=True)
            exact = not self.coupled or len(sums.grams) == 1
            small = np.sqrt(sums.sizes[1]) * np.linalg.norm(step, axis=0).max() <= 0.5
            return C * abs(float(np.vdot(step, D))) if exact and small else np.inf
        if penalty.free and not sums.by_intercept.size:
            D = D - (sums.neurons[0] / sums.neurons[0, 0])[:, None, None] * D[0]
        elif penalty.free:
            W = sums.by_intercept if self.coupled else sums.by_intercept * np.eye(Z.shape[2])
            shift = np.linalg.lstsq(W[0], D[0, 0], rcond=DAMPING)[0]
            shift = shift.clip(-0.5, 0.5)
            D = D - (W @ shift)[:, None]
            # A class without rows has its intercept at minus infinity, and gains at most what is left here.
            left = float(np.abs(D[0]).sum())
            if left > NEGLIGIBLE * sums.sizes[0]:
                return np.inf
            cost = float(shift @ W[0] @ shift) + LARGEST_SCORE * left
            D[0] = 0
        D = C * D
        bound = C * (float(sums.loss[0]) - cost) + float(np.vdot(D, Z))
        if penalty.lambda2:
            bound -= float(penalty.conjugate(D)[0])
        else:
            bound *= penalty.lambda1 / max(float(penalty.dual_norm(D)[0]), penalty.lambda1)
        return max(self._objective(self._point, C, penalty) - bound, 0.0)
