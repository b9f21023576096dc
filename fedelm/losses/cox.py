"""Cox's model for the time to an event, stratified by site. T is +1 for an event, and -1 for a censored row.

The loss is that of `optim/risk_sets.py`. With the logarithm of the baseline hazard added to each row's
scores, its gradient is that of a count of 0 or 1. That is what the methods for single rows give.
"""

import numpy as np

from fedelm.arrays import Array
from fedelm.losses.base import Design
from fedelm.losses.likelihood import RAREST, Likelihood
from fedelm.optim.expansion import LARGEST_SCORE
from fedelm.optim.risk_sets import CoxTerm


class Cox(Likelihood):
    name, link, tasks = "cox", "hazard", ("classification",)
    stratified = True

    def prepare(self, design: Design) -> CoxTerm:
        return CoxTerm(self, design.batches())

    def mean(self, S: Array) -> Array:
        return np.exp(np.minimum(S, LARGEST_SCORE))

    def descent(self, means: Array, T: Array) -> Array:
        return (T > 0) - means

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray((self.mean(S) - (T > 0) * (1 + np.minimum(S, LARGEST_SCORE))).sum(axis=-1))

    def curvature(self, means: Array) -> Array:
        return means

    def constant_scores(self, means: Array) -> Array:
        return np.zeros_like(means)

    def constant_loss(self, shares: Array, means: Array) -> None:
        return None

    def typical_curvature(self, means: Array) -> float:
        return max(float(means[0] + 1) / 2, RAREST)


LOSS = Cox()
