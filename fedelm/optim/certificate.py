"""A lower bound on the pooled optimum, from sums alone.

Any Y (rows x outputs) gives one, by weak duality. With row weights c and D = H'Y:

    dual(Y) = <Y, T> - <Y, Y> / (2 C) - g*(D),    where <Y, Y> = sum_i ||y_i||^2 / c_i

Robust losses drop the middle term, and need every y_i within the dual norm's ball of radius C c_i.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.anderson import MEMORY, solve_damped
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import Marginals

ASCENT_STEPS = 12
ROUNDING = 16 * float(np.finfo(float).eps)
"""Squared loss comes from sums that nearly cancel when the fit is close. The gap is charged this share of
their size, so that rounding cannot certify anything."""


@dataclass(frozen=True)
class DualPoint:
    """Sums over the rows of Y, for each problem."""

    D: Array
    linear: Array
    """<Y, T>."""
    square: Array | None
    """<Y, Y>, or None for a robust loss."""


class Certificate:
    """Keeps the best bound that the rounds of one solve have given."""

    def __init__(self, C: float, penalty: Penalty, marginals: Marginals) -> None:
        self._C, self._penalty, self._marginals, self._noise = C, penalty, marginals, 0.0
        self._recent: dict[int, DualPoint] = {}
        self._overlaps = np.zeros((MEMORY, MEMORY))
        self._bound = 0.0  # No objective is negative.

    def gap(self, primal: float) -> float:
        return relative_gap(primal, self._bound - self._noise)

    def exhausted(self, primal: float) -> bool:
        """Whether what remains of the gap is mostly rounding, which no further round can remove."""
        return primal - self._bound < 2 * self._noise

    def add(self, Z: Array, Y: DualPoint, slot: int, overlaps: Array) -> None:
        """Take a round's Z and Y, and the inner products of that Y with the Y in every slot."""
        self._noise = ROUNDING * self._C * float(self._marginals.levels @ [1, np.vdot(Z, Z)])
        self._bound = max(self._bound, float(self._dual(Y).sum()) - self._noise)
        if Y.square is not None and self._penalty.lambda2:
            self._recent.pop(slot, None)
            self._recent[slot] = Y
            self._overlaps[slot, :] = self._overlaps[:, slot] = overlaps

    def tighten(self) -> None:
        """Search the blends sum_i a_i Y_i of the recent rounds, with sum(a) = 1.

        g* magnifies a round's error in the stiff directions of P, so the bound lags far behind the
        objective. A blend cancels those errors, which saves up to a third of the rounds.
        """
        if len(self._recent) < 2:
            return
        C, penalty, slots, points = self._C, self._penalty, list(self._recent), list(self._recent.values())
        linear, Ds = np.array([Y.linear.sum() for Y in points]), np.array([Y.D.ravel() for Y in points])
        Q = self._overlaps[np.ix_(slots, slots)]
        Q += len(Q) * C * self._noise * np.eye(len(Q))  # A blend magnifies the rounding in Q.
        if np.linalg.eigvalsh(Q)[0] <= 0:
            return
        a = np.eye(len(Q))[-1]
        directions = np.eye(len(Q))[:-1] - a
        changes = Ds[:-1] - Ds[-1]
        # The curvature of g* is at most 1 / lambda2, so each step maximises a minorant of the dual.
        curvature = directions @ Q @ directions.T / C + changes @ changes.T / penalty.lambda2
        for _ in range(ASCENT_STEPS):
            gradient = (
                linear
                - Q @ a / C
                - Ds @ penalty.conjugate_gradient((a @ Ds).reshape(points[0].D.shape)).ravel()
            )
            a = a + solve_damped(curvature, directions @ gradient) @ directions
        conjugate = penalty.conjugate((a @ Ds).reshape(points[0].D.shape)).sum()
        self._bound = max(self._bound, float(a @ linear - a @ Q @ a / (2 * C) - conjugate) - self._noise)

    def _dual(self, Y: DualPoint) -> Array:
        C, penalty, D, linear = self._C, self._penalty, Y.D, Y.linear
        square = np.zeros_like(linear) if Y.square is None else Y.square
        if penalty.lambda2:
            return linear - square / (2 * C) - penalty.conjugate(D)

        # Without the ridge g* is zero on a ball and infinite outside it, so Y is moved into the ball.
        theta = np.ones_like(linear)
        if penalty.intercept:
            # The intercept's row of D must vanish: Y -= c mu'.
            Hc, Tc = self._marginals.Hc, self._marginals.Tc
            mu = D[0] / np.maximum(Hc[0], np.finfo(float).eps)[:, None]
            linear = linear - (mu * Tc).sum(axis=1)
            if Y.square is None:
                theta = C / (C + np.linalg.norm(mu, axis=1))
            else:
                square = square - (mu * D[0]).sum(axis=1)
            D = D - Hc[:, :, None] * mu
        theta = np.minimum(theta, penalty.lambda1 / np.maximum(penalty.dual_norm(D), penalty.lambda1))
        dual: Array = theta * linear - theta**2 * square / (2 * C)
        return dual


def relative_gap(primal: float, dual: float) -> float:
    """(primal - dual) / primal, within 0 and 1. An objective that meets its bound at zero is optimal."""
    return min(max(primal - dual, 0.0) / primal, 1.0) if primal > 0 else float(dual < 0)
