"""A lower bound on the pooled optimum, from sums alone.

Any Y (rows x outputs) gives one, by weak duality. With row weights c and D = H'Y:

    dual(Y) = <Y, T> - sum_i ||y_i||^2 / (2 C c_i) - g*(D)

Robust losses drop the middle term, and need every y_i within the dual norm's ball of radius C c_i.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.penalty import Penalty


@dataclass(frozen=True)
class DualPoint:
    """Sums over the rows of Y, for each problem."""

    D: Array
    linear: Array
    """<Y, T>."""
    square: Array | None
    """sum_i ||y_i||^2 / c_i, or None for a robust loss."""


def lower_bound(Y: DualPoint, C: float, penalty: Penalty, Hc: Array, Tc: Array) -> Array:
    """The dual value for each problem. Hc is H'c (neurons x problems) and Tc is T'c (problems x outputs)."""
    D, linear = Y.D, Y.linear
    square = np.zeros_like(linear) if Y.square is None else Y.square
    if penalty.lambda2 > 0:
        return linear - square / (2 * C) - penalty.conjugate(D)

    # Without the ridge g* is zero on a ball and infinite outside it, so Y is moved into the ball.
    theta = np.ones_like(linear)
    if penalty.intercept:
        # The intercept's row of D must vanish: Y -= c mu'.
        mu = D[0] / np.maximum(Hc[0], np.finfo(float).tiny)[:, None]
        linear = linear - (mu * Tc).sum(axis=1)
        if Y.square is None:
            theta = C / (C + np.linalg.norm(mu, axis=1))
        else:
            square = square - (mu * D[0]).sum(axis=1)
        D = D - Hc[:, :, None] * mu
    theta = np.minimum(theta, penalty.lambda1 / np.maximum(penalty.dual_norm(D), penalty.lambda1))
    bound: Array = theta * linear - theta**2 * square / (2 * C)
    return bound


def relative_gap(primal: float, dual: float) -> float:
    """(primal - dual) / primal. No objective is negative, so zero is always a bound, and optimal if met."""
    return max(primal - max(dual, 0.0), 0.0) / primal if primal > 0 else 0.0
