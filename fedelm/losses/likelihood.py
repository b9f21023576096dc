"""Minus a log likelihood, solved by `Newton`: the rounds of squared loss, on its quadratic expansions."""

from abc import abstractmethod
from typing import cast

import numpy as np

from fedelm.arrays import Array
from fedelm.losses.base import Design, Loss, Sites
from fedelm.optim.expansion import LikelihoodTerm
from fedelm.optim.newton import Newton
from fedelm.optim.rounds import Total

RAREST = 1e-6
"""The share that a class without rows starts from."""


class Likelihood(Loss):
    """A subclass gives `value`, and `mean`, `descent`, `curvature` and `constant_scores` to match it."""

    centre, expanded, weighs_rows = None, True, False
    free_intercept = True  # Shrinking it would ruin a rare outcome.
    coupled = False
    """Whether an output's gradient depends on the other outputs."""
    apart = 1.0
    """The factor on each output's curvature, where the coupling between outputs is left out."""

    @abstractmethod
    def value(self, S: Array, T: Array) -> Array:
        """Each row's loss, less its least possible value."""

    def constant(self, T: Array) -> Array:
        """That least value."""
        return np.zeros(len(T))

    def hessian(self, means: Array, T: Array) -> Array:
        """Rows x outputs x outputs if those are coupled, and otherwise the diagonal, rows x outputs x 1."""
        return self.curvature(means)[:, :, None]

    def prepare(self, design: Design) -> LikelihoodTerm:
        return LikelihoodTerm(self, design.batches())

    def solver(self, sites: Sites, Z: Array) -> Newton:
        rounds = sites.rounds if sites.reveal == "nothing" else None
        return Newton(
            sites.total, self.coupled, Z, sites.reveal, rounds, sites.total_mass, not sites.updating
        )

    def central(self, term: LikelihoodTerm, Z: Array) -> Newton:
        return Newton(cast(Total, term.linearise), self.coupled, Z, "gram")

    def gain(self, score: float, constant: float) -> float:
        return constant - score
