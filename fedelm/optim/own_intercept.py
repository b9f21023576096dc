"""A site's part of the loss once it has an intercept of its own, which it eliminates.

With the intercept a at its best for the other weights B, the site's gradient by B is unchanged and its
curvature is the Schur complement G_BB - G_Ba G_aa^-1 G_aB. The total of those is the Newton system of a
regression with a term for each site. What is sent has a zero gradient by a, and no tie between a and B.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.expansion import DAMPING, LikelihoodTerm
from fedelm.optim.linear import packed, unpacked
from fedelm.optim.rounds import Linearise, Linearised

MOST_STEPS = 60
SETTLED = 1e-10
"""The squared error in standard errors. A class that the site lacks ends with this many expected rows."""


def eliminated(G: Array, neurons: int) -> Array:
    """The curvature less what the intercepts take up. Each output has `neurons` rows, its intercept first."""
    own = slice(None, None, neurons)
    left: Array = G - G[:, own] @ _solved(G[own, own], G[own])
    left[own], left[:, own] = 0, 0
    left[own, own] = G[own, own]
    return left + SETTLED * np.eye(len(G))  # A site that its intercept explains would send only rounding.


@dataclass
class OwnIntercept(LikelihoodTerm):
    intercept: Array | None = None
    """The best one for the last weights."""

    def linearise(self, request: Linearise) -> Linearised:
        Z, origin = self._with_intercept(request.Z), request.origin
        origin = None if origin is None else self._with_intercept(origin)
        for _ in range(MOST_STEPS):
            step, descent = self._step(Z)
            if step @ descent <= SETTLED:
                break
            Z[0] += step / max(1.0, np.ptp([0, *step]))  # No curvature grows over e times, so the loss falls.
        self.intercept = Z[0]
        sums = super().linearise(replace(request, Z=Z, origin=origin, ties=True))
        # What is left of the intercept's gradient would pass for that of an input which marks this site.
        ties = sums.by_intercept if self.loss.coupled else sums.by_intercept * np.eye(Z.shape[2])
        sums.descent[:, 0] -= ties @ _solved(ties[0], sums.descent[0, 0])
        sums.descent[0], sums.by_intercept[1:], sums.neurons[:] = 0, 0, 0
        grams = packed(np.array([eliminated(unpacked(G), len(Z)) for G in sums.grams]))
        return replace(sums, grams=grams, by_intercept=sums.by_intercept[: len(Z) * request.ties])

    def _with_intercept(self, Z: Array) -> Array:
        return np.concatenate([[Z[0] if self.intercept is None else self.intercept], Z[1:]])

    def _step(self, Z: Array) -> tuple[Array, Array]:
        """Newton's step for the intercept alone, and the steepest descent."""
        descent, W = np.zeros(Z.shape[2]), np.zeros((Z.shape[2], Z.shape[2]))
        for batch in self.batches:
            means = self.loss.mean(batch.scores(Z))[:, 0]
            descent += batch.weights @ self.loss.descent(means, batch.T)
            total = np.tensordot(batch.weights, self.loss.hessian(means, batch.T), 1)
            W += total if self.loss.coupled else np.diag(total[:, 0])
        return _solved(W, descent), descent


def _solved(W: Array, right: Array) -> Array:
    return np.linalg.solve(W + (DAMPING * W.trace() + SETTLED**2) * np.eye(len(W)), right)
