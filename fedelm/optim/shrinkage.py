"""The coordinator's global shrinkage: Z = argmin g(Z) + <Z - W, P (Z - W)> / 2."""

import math

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.anderson import History, Mixer
from fedelm.optim.linear import Preconditioner
from fedelm.optim.penalty import Penalty

RELAXATION = 1.6
ACCURACY = 1e-4
"""Each call cuts its first step by this factor, so the shrinkage grows exact as the rounds converge."""
MAX_ITERATIONS = 300
RHO_DRIFT = 3.0
"""The factor by which the ideal rho may move before it is worth a new factorisation."""


class Shrinkage:
    """In closed form when P is a multiple of I or the penalty is a ridge; otherwise by warm-started ADMM."""

    def __init__(self, penalty: Penalty, P: Preconditioner, near: Array) -> None:
        self._penalty, self._P = penalty, P
        self._Z, self._gradient = near, np.zeros_like(near)
        self._rho = penalty.lambda2
        if penalty.lambda1:
            self._rho = self._ideal_rho() or P.ridge
        self._ridges = penalty.ridges(len(near))
        self._solve = P.solver(self._rho if penalty.lambda1 else self._ridges)

    def __call__(self, W: Array) -> Array:
        if self._P.shape is None:
            return self._penalty.prox(W, self._P.ridge)
        if not self._penalty.lambda1:
            return (
                W - self._solve(self._ridges[:, None, None] * W)
                if self._penalty.free
                else W - self._rho * self._solve(W)
            )
        self._follow_stiffness()
        rho, X = self._rho, self._Z + self._gradient / self._rho
        mixer, history = Mixer(), History(X.size)
        enough = None
        for _ in range(MAX_ITERATIONS):
            Z = self._penalty.prox(X, rho)
            self._Z, self._gradient = Z, rho * (X - Z)
            B = W + rho * self._solve(2 * Z - X - W)
            step = RELAXATION * (B - Z)
            size = float(np.linalg.norm(step))
            enough = enough or max(ACCURACY * size, 1e-14 * float(np.linalg.norm(W)))
            if size <= enough:
                break
            history.store(mixer.slot, X + step)
            X = history.mixed(mixer.advance(history.overlaps(mixer.slot, step, step))).reshape(X.shape)
        return self._Z

    def _ideal_rho(self) -> float | None:
        """The geometric mean of the least curvatures of the two terms."""
        stiffness = self._penalty.stiffness(self._Z)
        return stiffness and math.sqrt(stiffness * self._P.ridge)

    def _follow_stiffness(self) -> None:
        ideal = self._ideal_rho()
        if ideal and not 1 / RHO_DRIFT < ideal / self._rho < RHO_DRIFT:
            self._rho, self._solve = ideal, self._P.solver(ideal)
