"""The penalty g(B) = lambda1 ||B||_{r,p} + (lambda2 / 2) ||B||_F^2.

Here and throughout the solver, weights are neurons x problems x outputs. The problems are the folds of a
cross-validation, solved together; an ordinary fit has one. Values come back one per problem.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.optim import mixed_norm
from fedelm.optim.linear import inner


@dataclass(frozen=True)
class Penalty:
    lambda1: float
    lambda2: float
    norm: tuple[int, int] = (2, 1)
    intercept: bool = False
    """Whether row 0 belongs to a constant neuron, which lambda1 does not touch."""
    free: bool = False
    """Whether lambda2 leaves that row alone too. Then g* is finite only where row 0 of D is zero."""

    def value(self, B: Array) -> Array:
        shrunk = B[int(self.free) :]
        return self.lambda1 * self._norm(B) + self.lambda2 / 2 * inner(shrunk, shrunk)

    def ridges(self, rows: int) -> Array:
        """lambda2 for each row."""
        return np.where(np.arange(rows) >= self.free, self.lambda2, 0.0)

    def prox(self, V: Array, rho: float) -> Array:
        """argmin over Z of g(Z) + (rho / 2) ||Z - V||^2."""
        return self._shrink(V, self.lambda1 / rho) / (1 + self.ridges(len(V))[:, None, None] / rho)

    def conjugate(self, D: Array) -> Array:
        """g*(D), for lambda2 > 0."""
        B = self.conjugate_gradient(D)
        return self.lambda2 / 2 * inner(B, B)

    def conjugate_gradient(self, D: Array) -> Array:
        """The B at which g has the gradient D."""
        return self._shrink(D, self.lambda1) / self.lambda2

    def dual_norm(self, D: Array) -> Array:
        """The least lambda1 at which a loss gradient of -D leaves every neuron at zero."""
        return mixed_norm.dual_norm(self.neurons(D), *self.norm)

    def stiffness(self, B: Array) -> float | None:
        """The penalty's curvature between zero and B, <gradient, B> / <B, B>. None if B has no neuron."""
        size = float(np.sum(self.neurons(B) ** 2))
        return self.lambda2 + self.lambda1 * float(self._norm(B).sum()) / size if size else None

    def neurons(self, B: Array) -> Array:
        """The rows other than the intercept's."""
        return B[int(self.intercept) :]

    def _norm(self, B: Array) -> Array:
        return mixed_norm.mixed_norm(self.neurons(B), *self.norm)

    def _shrink(self, V: Array, threshold: float) -> Array:
        Z = V.copy()
        if threshold:
            self.neurons(Z)[:] = mixed_norm.prox(self.neurons(V), threshold, *self.norm)
        return Z
