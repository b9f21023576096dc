"""The losses that expect outliers: the sum over the rows of the r-norm of H B - T."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.losses.base import Design, Loss, Sites, Solver
from fedelm.optim.terms import RobustTerm
from fedelm.options import LossName

HUBER_THRESHOLD = 0.3
"""In robust spreads. A robust loss has no gradient at zero, so below this it counts as a square."""


@dataclass
class Robust(Loss):
    name: LossName
    r: int
    robust, centre = True, "median"
    # Its rounds nearly always reach their limit, and are too many for two paths.
    rounds_to_compare, path_factors = 40, (8.0,)
    # Its score is not squared, and the outliers add a constant to it.
    level_shares = 0.005, 0.02

    def prepare(self, design: Design) -> RobustTerm:
        return design.rows(self.r)

    def solver(self, sites: Sites, Z: Array) -> Solver:
        return sites.rounds(Z)

    def mass(self, rows: Array, weights: Array) -> float:
        return float(rows.sum())  # Its Gram matrix is unweighted.

    def check_penalty(self, lambda1: float | None, lambda2: float) -> None:
        require(
            lambda1 != 0 or lambda2 != 0,
            f"The {self.name} loss needs a penalty: give --lambda1 or --lambda2 a value above zero.",
        )

    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]:
        bends = np.ones_like(S) / np.maximum(self._sizes(T - S), HUBER_THRESHOLD)  # Reweighted least squares.
        return (T - S) * bends, bends

    def value(self, S: Array, T: Array) -> Array:
        """Huber's, of which `residuals` is the descent."""
        sizes = self._sizes(T - S)
        inner = np.minimum(sizes, HUBER_THRESHOLD)
        return np.asarray(np.sum(inner**2 / (2 * HUBER_THRESHOLD) + sizes - inner, axis=-1))

    def _sizes(self, E: Array) -> Array:
        return np.asarray(np.linalg.norm(E, axis=-1, keepdims=True) if self.r == 2 else np.abs(E))

    def constant_scores(self, means: Array) -> Array:
        return np.zeros_like(means)  # Its targets are centred on their medians.

    def constant_loss(self, shares: Array, means: Array) -> None:
        return None

    def noise(self, score: float) -> float:
        return 1.0
