"""Which neurons a warm solve works on. Along a path in lambda1, most stay at zero from one point to the next.

Each problem takes its own neurons, and all take the same number, so the smaller problems still stack.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.optim import mixed_norm
from fedelm.optim.certificate import DualPoint
from fedelm.optim.linear import inner
from fedelm.optim.penalty import Penalty
from fedelm.optim.terms import SquaredTerm

ROOM, SPARE = 1.3, 16
"""A set holds this multiple of the neurons in use and so many more, or up to twice them if as many pull."""
MOST = 0.75
"""Beyond this share of the neurons, choosing some costs more than it saves."""


def dual_point(term: SquaredTerm, C: float, B: Array) -> DualPoint:
    """Y = C (T - H B), as every neuron sees it."""
    losses, descents = term.loss(B)
    return DualPoint(C * descents, C * (2 * losses + inner(descents, B)), 2 * C**2 * losses)


@dataclass(frozen=True)
class ActiveSet:
    rows: Indices
    """Chosen neurons x problems, in order, so that an intercept stays first."""
    neurons: int

    @classmethod
    def choose(cls, Z: Array, D: Array, penalty: Penalty, least: int = 0) -> "ActiveSet | None":
        """The neurons in use at Z, and then those that the dual D pulls hardest. None if that is most."""
        pulls = mixed_norm.row_norms(D, mixed_norm.conjugate_power(penalty.norm[0]))[:, :, 0]
        pulls[Z.any(axis=2)] = pulls[: int(penalty.intercept)] = np.inf
        used, wanted = np.sum([pulls == np.inf, pulls > penalty.lambda1], axis=1).max(axis=1).tolist()
        size = max(int(ROOM * used) + SPARE, least, min(wanted, 2 * used))
        if size > MOST * len(Z):
            return None
        return cls(np.sort(np.argsort(-pulls, axis=0, kind="stable")[:size], axis=0), len(Z))

    def of(self, X: Array) -> Array:
        return np.take_along_axis(X, self.rows[:, :, None], axis=0)

    def term(self, whole: SquaredTerm) -> SquaredTerm:
        return SquaredTerm([part.among(rows) for part, rows in zip(whole.problems, self.rows.T, strict=True)])

    def among_zeros(self, X: Array) -> Array:
        whole = np.zeros((self.neurons, *X.shape[1:]))
        np.put_along_axis(whole, self.rows[:, :, None], X, axis=0)
        return whole
